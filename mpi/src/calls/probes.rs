//! Looks for a message without receiving it, and receives one that a probe has claimed.

use parking_lot::Mutex;
use selvedge::raw::{self, Claimed};

use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::{Buffer, Memory};
use crate::error::Result;
use crate::ffi::Ptr;
use crate::handles::{Handle, Kind, Ref, Table};
use crate::request::{self, Work};
use crate::status::Status;

pub static MESSAGES: Table<(Ref<Communicator>, Mutex<Option<Claimed>>)> = Table::new(Kind::Message);

/// What a probe has seen. Without `found` to set, it has waited.
fn report<T>(seen: std::result::Result<Option<T>, raw::Error>, found: Option<Ptr<i32>>) -> Result<Option<T>> {
    let Some(found) = found else { return Ok(seen?) };
    // A program may ask after a rank that has finished, as long as it does not wait for it.
    let seen = if matches!(seen, Err(raw::Error::PeerFinished(_))) { None } else { seen? };
    found.set(seen.is_some()).map(|()| seen)
}

/// With `claim` to set, the message is taken out of matching.
fn look_for(
    rank: i32,
    tag: i32,
    comm: Handle,
    found: Option<Ptr<i32>>,
    claim: Option<Ptr<Handle>>,
    into: Ptr<Status>,
) -> Result {
    let comm = Communicator::of(comm)?;
    found.map_or(Ok(()), |found| found.set(true))?;
    let Some(key) = comm.key(rank, tag, true)? else {
        Status::OF_NO_PROCESS.report(into);
        return claim.map_or(Ok(()), |claim| claim.set(MESSAGE_NO_PROC));
    };
    let mut status = None;
    if let Some(claim) = claim {
        claim.set(MESSAGE_NULL)?;
        if let Some(claimed) = report(comm.all.claim(key, found.is_none()), found)? {
            status = Some(claimed.status());
            claim.set(MESSAGES.insert((comm.clone(), Mutex::new(Some(claimed))))?)?;
        }
    } else {
        status = report(comm.all.probe(key, found.is_none()), found)?;
    }
    if let Some(status) = status {
        Status::of_message(&comm, status).report(into);
    }
    Ok(())
}

pub fn probe(rank: i32, tag: i32, comm: Handle, status: Ptr<Status>) -> Result {
    look_for(rank, tag, comm, None, None, status)
}

pub fn iprobe(rank: i32, tag: i32, comm: Handle, found: Ptr<i32>, status: Ptr<Status>) -> Result {
    look_for(rank, tag, comm, Some(found), None, status)
}

pub fn mprobe(rank: i32, tag: i32, comm: Handle, message: Ptr<Handle>, status: Ptr<Status>) -> Result {
    look_for(rank, tag, comm, None, Some(message), status)
}

pub fn improbe(
    rank: i32,
    tag: i32,
    comm: Handle,
    found: Ptr<i32>,
    message: Ptr<Handle>,
    status: Ptr<Status>,
) -> Result {
    look_for(rank, tag, comm, Some(found), Some(message), status)
}

/// Uses up a message's handle. There is no message behind `MPI_MESSAGE_NO_PROC`.
fn redeem(buffer: Buffer, message: Ptr<Handle>) -> Result<(Ref<Communicator>, Option<Claimed>, Memory)> {
    let handle = message.get()?;
    if handle == MESSAGE_NO_PROC {
        message.set(MESSAGE_NULL)?;
        return Ok((Communicator::of(COMM_SELF)?, None, Memory::NONE));
    }
    let (comm, claimed) = &*MESSAGES.get(handle)?;
    let memory = Memory::new(buffer).map_err(|error| error.on(comm))?;
    MESSAGES.remove(handle)?;
    message.set(MESSAGE_NULL)?;
    Ok((comm.clone(), claimed.lock().take(), memory))
}

pub fn mrecv(buffer: Buffer, message: Ptr<Handle>, into: Ptr<Status>) -> Result {
    let (comm, claimed, memory) = redeem(buffer, message)?;
    // SAFETY: the memory outlives the call.
    let outcome = claimed.map(|claimed| unsafe { comm.all.recv_claimed(claimed, memory.bytes()) }).transpose();
    request::deliver(outcome, &memory, &comm, into).map_err(|error| error.on(&comm))
}

pub fn imrecv(buffer: Buffer, message: Ptr<Handle>, request: Ptr<Handle>) -> Result {
    request.set(REQUEST_NULL)?;
    let (comm, claimed, memory) = redeem(buffer, message)?;
    request.set(request::submit(comm, Work::Claimed(claimed, memory), false)?)
}
