//! One send or receive, ready to start.

use selvedge::raw::{InFlight, MatchKey, RequestId};

use crate::attached;
use crate::communicator::Communicator;
use crate::datatype::{Buffer, Memory};
use crate::error::Result;
use crate::ffi::Ptr;
use crate::status::{Outcome, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
    Receive,
}

pub struct Message {
    pub mode: Mode,
    /// `None` if the peer is `MPI_PROC_NULL`.
    pub key: Option<MatchKey>,
    pub memory: Memory,
}

impl Message {
    #[inline(always)]
    pub fn new(mode: Mode, comm: &Communicator, (start, count, datatype): Buffer, rank: i32, tag: i32) -> Result<Self> {
        let key = comm.key(rank, tag, mode == Mode::Receive)?;
        // Programs pass a null buffer with its usual count at the edge of a grid.
        let memory = Memory::new((start, if key.is_some() { count } else { count.min(0) }, datatype))?;
        Ok(Self { mode, key, memory })
    }

    /// `None` if there is nothing to wait for.
    ///
    /// # Safety
    /// If the memory is staged, it lives until the request is done.
    #[inline(always)]
    pub unsafe fn start(&self, flight: &mut InFlight, comm: &Communicator) -> Result<Option<RequestId>> {
        let Some(key) = self.key else { return Ok(None) };
        if self.mode == Mode::Receive {
            // SAFETY: the caller's promise; MPI's rules keep the program off its own memory meanwhile.
            return Ok(Some(unsafe { flight.recv(key, self.memory.bytes()) }));
        }
        self.memory.pack();
        if self.mode != Mode::Buffered {
            // SAFETY: as above.
            return Ok(unsafe { flight.send(key, self.memory.bytes(), self.mode == Mode::Synchronous) });
        }
        attached::check_room(comm, self.memory.len)?;
        let copy = self.memory.copied()?;
        // SAFETY: the copy is kept until the send is done.
        if let Some(id) = unsafe { flight.send(key, copy.bytes(), false) } {
            flight.abandon(id, Box::new(copy));
        }
        Ok(None)
    }
}

/// Ends a blocking receive into `memory`.
#[inline(always)]
pub fn deliver(outcome: Outcome, memory: &Memory, comm: &Communicator, into: Ptr<Status>) -> Result {
    if memory.is_staged() || !into.is_null() {
        let status = Status::of_receive(comm, &outcome);
        memory.unpack(status.len_bytes());
        status.report(into);
    }
    Ok(outcome.map(drop)?)
}
