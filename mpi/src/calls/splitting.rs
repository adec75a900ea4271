//! Makes communicators from others.

use std::sync::Arc;

use selvedge::bytemuck::{cast_slice, cast_slice_mut};
use selvedge::raw::{Buffers, Call, MatchKey, Rank};

use crate::communicator::{COMMUNICATORS, Communicator, checked_tag};
use crate::constants::*;
use crate::error::{Result, ensure};
use crate::ffi::Ptr;
use crate::handles::Handle;
use crate::members::Members;
use crate::{request, runtime};

fn run(comm: &Communicator, call: Call, send: &[i64], recv: &mut [i64]) -> Result {
    let buffers = Buffers { send: cast_slice::<_, u8>(send), recv: cast_slice_mut::<_, u8>(recv) };
    // SAFETY: both are borrowed until it returns.
    Ok(unsafe { comm.all.run(&call, None, buffers) }?)
}

/// Each rank's two numbers, local and remote ranks alike, with its rank in the job.
fn allgather(comm: &Communicator, own: [i32; 2]) -> Result<Vec<(Rank, [i64; 2])>> {
    let mut all = vec![[0; 2]; comm.all.members().len()];
    run(comm, Call::Allgather { block_bytes: 16, in_place: false }, &own.map(i64::from), all.as_flattened_mut())?;
    Ok(comm.all.members().iter().copied().zip(all).collect())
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
    let duplicate = comm.child(comm.all.new_context(), comm.local.clone(), comm.remote(), comm.grid.clone())?;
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

pub fn comm_split(comm: Handle, color: i32, key: i32, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    let (mut all, context) = (allgather(&comm, [color, key])?, comm.all.new_context());
    ensure!(color >= 0 || color == UNDEFINED, ERR_ARG, "the color {color} is negative, and not MPI_UNDEFINED");
    all.retain(|(_, [theirs, _])| color != UNDEFINED && *theirs == i64::from(color));
    all.sort_by_key(|(_, [_, key])| *key);
    let part_of =
        |group: &Members| Members::new(all.iter().map(|rank| rank.0).filter(|&member| group.contains(member)));
    made.set(comm.child(context, part_of(&comm.local), comm.remote().as_deref().map(part_of), None)?)
}

/// Only nodes are told apart: asked for finer resources, every rank gets `MPI_COMM_NULL`, as the standard allows.
pub fn comm_split_type(comm: Handle, kind: i32, key: i32, hints: Handle, made: Ptr<Handle>) -> Result {
    let all = &Communicator::of(comm)?.all;
    let color = if kind == COMM_TYPE_SHARED { all.layout().node_of(all.rank()) as i32 } else { UNDEFINED };
    comm_split(comm, color, key, made)?;
    let known = kind == UNDEFINED || (COMM_TYPE_SHARED..=COMM_TYPE_RESOURCE_GUIDED).contains(&kind);
    ensure!(known, ERR_ARG, "{kind} is none of the MPI_COMM_TYPE_ kinds");
    crate::hints::check(hints)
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
fn meet_leader(comm: &Communicator, bridge: Handle, other: i32, tag: i32) -> Result<Vec<i64>> {
    let bridge = Communicator::of(bridge)?;
    let key = MatchKey { context: bridge.private_context, tag: checked_tag(tag)?, peer: bridge.peers.member(other)? };
    let runtime = runtime::get()?;
    let context = runtime.alone.all.new_context() as i64;
    let ours: Vec<i64> = [context].into_iter().chain(comm.local.iter().map(i64::from)).collect();
    let mut theirs = trade(key, &ours, 1 + runtime.everyone.size())?;
    theirs[0] = theirs[0].min(ours[0]);
    Ok(theirs)
}

pub fn intercomm_create(
    comm: Handle,
    leader: i32,
    bridge: Handle,
    other_leader: i32,
    tag: i32,
    made: Ptr<Handle>,
) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(false)?;
    comm.local.member(leader)?;
    let mut met =
        if comm.rank == leader as usize { meet_leader(&comm, bridge, other_leader, tag) } else { Ok(Vec::new()) };
    broadcast(&comm, leader as usize, met.as_mut().unwrap_or(&mut Vec::new()))?;
    let met = met?;
    ensure!(!met.is_empty(), ERR_OTHER, "the leader, rank {leader}, could not reach the other group; see its error");
    let remote = Members::new(met[1..].iter().map(|&member| member as Rank));
    ensure!(
        !remote.iter().any(|member| comm.local.contains(member)),
        ERR_COMM,
        "the two groups share a rank; make them disjoint"
    );
    made.set(comm.child(met[0] as u64, comm.local.clone(), Some(remote), None)?)
}

pub fn intercomm_merge(comm: Handle, high: i32, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(true)?;
    let mut all = allgather(&comm, [(high != 0).into(), 0])?;
    all.sort_by_key(|(_, [high, _])| *high);
    made.set(comm.child(comm.all.new_context(), Members::new(all.iter().map(|rank| rank.0)), None, None)?)
}
