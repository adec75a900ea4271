//! Makes communicators from others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use selvedge::bytemuck::{cast_slice, cast_slice_mut};
use selvedge::raw::{Blocks, Buffers, Call, MatchKey, Rank};

use crate::communicator::{COMMUNICATORS, Communicator, checked_tag};
use crate::constants::*;
use crate::error::{Result, ensure};
use crate::ffi::{Ptr, Text};
use crate::handles::{Handle, Ref};
use crate::members::Members;
use crate::{request, runtime};

fn run(comm: &Communicator, call: Call, send: &[i64], recv: &mut [i64]) -> Result {
    let buffers = Buffers { send: cast_slice::<_, u8>(send), recv: cast_slice_mut::<_, u8>(recv) };
    // SAFETY: both are borrowed until it returns.
    Ok(unsafe { comm.all.run(&call, None, buffers) }?)
}

/// Each rank's numbers, local and remote ranks alike, with its rank in the job.
pub fn allgather<const N: usize>(comm: &Communicator, own: [i64; N]) -> Result<Vec<(Rank, [i64; N])>> {
    let mut all = vec![[0; N]; comm.all.members().len()];
    run(comm, Call::Allgather { block_bytes: 8 * N, in_place: false }, &own, all.as_flattened_mut())?;
    Ok(comm.all.members().iter().copied().zip(all).collect())
}

/// The same for lists of any length.
pub fn allgather_lists(comm: &Communicator, own: &[i64]) -> Result<Vec<Vec<i64>>> {
    let counts = Vec::from_iter(allgather(comm, [own.len() as i64])?.iter().map(|(_, [len])| *len as usize));
    let mut all = vec![0; counts.iter().sum()];
    let recv = Blocks { element_bytes: 8, counts: &counts, displacements: None, shapes: None };
    run(comm, Call::Allgatherv { recv, in_place: false }, own, &mut all)?;
    let mut rest = all.into_iter();
    Ok(counts.iter().map(|&len| rest.by_ref().take(len).collect()).collect())
}

/// Gives every rank the root's numbers.
fn broadcast(comm: &Communicator, root: usize, numbers: &mut Vec<i64>) -> Result {
    let mut len = [numbers.len() as i64];
    run(comm, Call::Broadcast { bytes: 8, root }, &[], &mut len)?;
    numbers.resize(len[0] as usize, 0);
    run(comm, Call::Broadcast { bytes: 8 * numbers.len(), root }, &[], numbers)
}

/// Trades `numbers` for at most `room` of a peer's.
fn trade(key: MatchKey, numbers: &[i64], room: usize) -> Result<Vec<i64>> {
    let mut received = vec![0i64; room];
    let (send, recv) = (cast_slice::<_, u8>(numbers), cast_slice_mut::<_, u8>(&mut received));
    // SAFETY: both are borrowed until it returns.
    let came = unsafe { runtime::get()?.world.all.sendrecv((key, send), (key, recv)) }?;
    received.truncate(came.len / 8);
    Ok(received)
}

/// Needs no messages, since all ranks draw the same context.
pub fn comm_dup(handle: Handle, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(handle)?;
    let duplicate = comm.child(comm.all.new_context(), comm.local.clone(), comm.remote(), comm.topology.clone())?;
    let copied = comm.attributes.copy_to(handle, &Communicator::of(duplicate)?.attributes);
    if copied.is_err() {
        let _ = Communicator::of(duplicate)?.attributes.clear(duplicate);
        COMMUNICATORS.remove(duplicate)?;
    }
    made.set(if copied.is_ok() { duplicate } else { COMM_NULL }).and(copied)
}

pub fn comm_dup_with_info(comm: Handle, hints: Handle, made: Ptr<Handle>) -> Result {
    crate::hints::check(hints).and_then(|()| comm_dup(comm, made))
}

pub fn comm_idup(comm: Handle, made: Ptr<Handle>, request: Ptr<Handle>) -> Result {
    comm_dup(comm, made).and_then(|()| request.set(request::ALREADY_DONE))
}

pub fn comm_idup_with_info(comm: Handle, hints: Handle, made: Ptr<Handle>, request: Ptr<Handle>) -> Result {
    crate::hints::check(hints).and_then(|()| comm_idup(comm, made, request))
}

/// The communicator of the ranks that have this rank's `color`, given each one's color and key. Negative is none.
pub fn split(comm: &Communicator, color: i64, mut all: Vec<(Rank, [i64; 2])>) -> Result<Handle> {
    all.retain(|(_, [theirs, _])| color >= 0 && *theirs == color);
    all.sort_by_key(|(_, [_, key])| *key);
    let part_of =
        |group: &Members| Members::new(all.iter().map(|rank| rank.0).filter(|&member| group.contains(member)));
    comm.child(comm.all.new_context(), part_of(&comm.local), comm.remote().as_deref().map(part_of), None)
}

pub fn comm_split(comm: Handle, color: i32, key: i32, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    made.set(split(&comm, color.into(), allgather(&comm, [color.into(), key.into()])?)?)?;
    ensure!(color >= 0 || color == UNDEFINED, ERR_ARG, "the color {color} is negative, and not MPI_UNDEFINED");
    Ok(())
}

fn subset(comm: &Communicator, group: Handle) -> Result<Arc<Members>> {
    let group = Members::of(group)?;
    ensure!(
        group.iter().all(|member| comm.local.contains(member)),
        ERR_GROUP,
        "the group has ranks from outside the communicator"
    );
    Ok(group)
}

pub fn comm_create(handle: Handle, group: Handle, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(handle)?;
    if comm.is_inter() {
        let rank = subset(&comm, group)?.position(comm.local.ranks[comm.rank]);
        return comm_split(handle, rank.map_or(UNDEFINED, |_| 0), rank.unwrap_or(0) as i32, made);
    }
    made.set(comm.child(comm.all.new_context(), subset(&comm, group)?, None, None)?)
}

pub fn comm_create_group(comm: Handle, group: Handle, tag: i32, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(false)?;
    checked_tag(tag)?;
    let group = subset(&comm, group)?;
    // With the tag, since threads may make this call at once with one group and different tags.
    let list: Vec<_> = group.iter().map(|member| member as usize).chain([!(tag as usize)]).collect();
    made.set(comm.child(comm.all.context_among(&list), group, None, None)?)
}

/// What a leader learns from the other: the context that both take, and then the remote group.
fn meet_leader(comm: &Communicator, other: MatchKey) -> Result<Vec<i64>> {
    let runtime = runtime::get()?;
    let context = runtime.alone.all.new_context() as i64;
    let ours: Vec<i64> = [context].into_iter().chain(comm.local.iter().map(i64::from)).collect();
    let mut theirs = trade(other, &ours, 1 + runtime.everyone.size())?;
    theirs[0] = theirs[0].min(ours[0]);
    Ok(theirs)
}

/// Joins `comm` to another group. Only the leader calls `other`, for the way to that group's leader.
fn bridge(comm: &Communicator, leader: i32, other: impl FnOnce() -> Result<MatchKey>) -> Result<Handle> {
    comm.require_inter(false)?;
    comm.local.member(leader)?;
    let mut met =
        if comm.rank == leader as usize { other().and_then(|key| meet_leader(comm, key)) } else { Ok(vec![]) };
    broadcast(comm, leader as usize, met.as_mut().unwrap_or(&mut Vec::new()))?;
    let met = met?;
    ensure!(!met.is_empty(), ERR_OTHER, "the leader, rank {leader}, could not reach the other group; see its error");
    let remote = Members::new(met[1..].iter().map(|&member| member as Rank));
    let disjoint = !remote.iter().any(|member| comm.local.contains(member));
    ensure!(disjoint, ERR_COMM, "the two groups share a rank; make them disjoint");
    comm.child(met[0] as u64, comm.local.clone(), Some(remote), None)
}

pub fn intercomm_create(comm: Handle, leader: i32, both: Handle, other: i32, tag: i32, made: Ptr<Handle>) -> Result {
    made.set(bridge(&*Communicator::of(comm)?, leader, || {
        let both = Communicator::of(both)?;
        Ok(MatchKey { context: both.private_context, tag: checked_tag(tag)?, peer: both.peers.member(other)? })
    })?)
}

/// A tag that is none of the program's own.
fn tag_of(name: Text) -> Result<u64> {
    Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(name.read()?) >> 2 | 1 << 62)
}

pub fn comm_create_from_group(group: Handle, name: Text, hints: Handle, handler: Handle, made: Ptr<Handle>) -> Result {
    let (world, group, handler) = (&runtime::get()?.world, Members::of(group)?, super::errors::handler_of(handler)?);
    crate::hints::check(hints)?;
    let list: Vec<_> = group.iter().map(|member| member as usize).chain([tag_of(name)? as usize]).collect();
    let comm = world.child(world.all.context_among(&list), group, None, None)?;
    if let Ok(comm) = COMMUNICATORS.get(comm) {
        *comm.handler.lock() = Some(handler);
    }
    made.set(comm)
}

pub fn intercomm_create_from_groups(
    local: Handle,
    leader: i32,
    remote: Handle,
    other: i32,
    name: Text,
    hints: Handle,
    handler: Handle,
    made: Ptr<Handle>,
) -> Result {
    comm_create_from_group(if remote == GROUP_EMPTY { remote } else { local }, name, hints, handler, made)?;
    let Ok(own) = COMMUNICATORS.remove(made.get()?) else { return Ok(()) };
    made.set(COMM_NULL)?;
    let context = runtime::get()?.world.private_context;
    let both = bridge(&own, leader, || {
        Ok(MatchKey { context, tag: tag_of(name)?, peer: Members::of(remote)?.member(other)? })
    });
    made.set(both.map_err(|error| error.on(&Ref::Made(own.clone())))?)
}

pub fn intercomm_merge(comm: Handle, high: i32, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(true)?;
    let mut all = allgather(&comm, [(high != 0).into(), 0])?;
    all.sort_by_key(|(_, [high, _])| *high);
    made.set(comm.child(comm.all.new_context(), Members::new(all.iter().map(|rank| rank.0)), None, None)?)
}
