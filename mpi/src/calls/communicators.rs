//! Questions about a communicator, its name, and freeing it.

use super::info;
use crate::collective::Style;
use crate::communicator::{COMMUNICATORS, Communicator};
use crate::constants::*;
use crate::error::{Result, error};
use crate::ffi::{Ptr, Text};
use crate::handles::{Handle, Ref};

pub fn comm_rank(comm: Handle, rank: Ptr<i32>) -> Result {
    rank.set(Communicator::of(comm)?.rank as i32)
}

pub fn comm_size(comm: Handle, size: Ptr<i32>) -> Result {
    size.set(Communicator::of(comm)?.local.len() as i32)
}

pub fn comm_group(comm: Handle, group: Ptr<Handle>) -> Result {
    group.set(Communicator::of(comm)?.local.clone().into_handle()?)
}

pub fn comm_test_inter(comm: Handle, flag: Ptr<i32>) -> Result {
    flag.set(Communicator::of(comm)?.is_inter())
}

pub fn comm_remote_size(comm: Handle, size: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(true)?;
    size.set(comm.peers.len() as i32)
}

pub fn comm_remote_group(comm: Handle, group: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(true)?;
    group.set(comm.peers.clone().into_handle()?)
}

pub fn comm_compare(first: Handle, second: Handle, result: Ptr<i32>) -> Result {
    let (a, b) = (Communicator::of(first)?, Communicator::of(second)?);
    let groups = a.local.compare(&b.local).max(a.peers.compare(&b.peers));
    result.set(if first == second { IDENT } else { groups.max(CONGRUENT) })
}

/// No job is spawned by another.
pub fn comm_get_parent(parent: Ptr<Handle>) -> Result {
    parent.set(COMM_NULL)
}

pub fn comm_set_name(comm: Handle, name: Text) -> Result {
    *Communicator::of(comm)?.name.lock() = name.read()?;
    Ok(())
}

pub fn comm_get_name(comm: Handle, name: Text, len: Ptr<i32>) -> Result {
    let own = if comm == COMM_NULL { "MPI_COMM_NULL".into() } else { Communicator::of(comm)?.name.lock().clone() };
    len.set(name.write(own, MAX_OBJECT_NAME)?)
}

pub fn comm_set_info(comm: Handle, hints: Handle) -> Result {
    Communicator::of(comm).and_then(|_| crate::hints::check(hints))
}

/// The hints in use, of which there are none.
pub fn comm_get_info(comm: Handle, hints: Ptr<Handle>) -> Result {
    Communicator::of(comm).and_then(|_| info::info_create(hints))
}

pub fn comm_free(slot: Ptr<Handle>) -> Result {
    let handle = slot.get()?;
    let comm = Communicator::of(handle)?;
    if let Ref::Predefined(_) = comm {
        return Err(error!(ERR_COMM, "MPI_COMM_WORLD and MPI_COMM_SELF cannot be freed").on(&comm));
    }
    comm.attributes.clear(handle).map_err(|error| error.on(&comm))?;
    COMMUNICATORS.remove(handle)?;
    slot.set(COMM_NULL)
}

/// Requests that are still running keep the communicator, so the ranks need only meet.
pub fn comm_disconnect(slot: Ptr<Handle>) -> Result {
    let comm = Communicator::of(slot.get()?)?;
    if let Ref::Made(_) = comm {
        super::exchanges::barrier(comm.handle(), Style::Blocking).map_err(|error| error.on(&comm))?;
    }
    comm_free(slot)
}
