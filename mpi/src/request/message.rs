//! One send or receive, ready to start.

use selvedge::raw::{Engine, Locked, MatchKey, RequestId};

use crate::attached;
use crate::communicator::Communicator;
use crate::datatype::{Data, Memory};
use crate::error::Result;
use crate::ffi::Address;
use crate::handles::Handle;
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
    pub fn new(
        mode: Mode,
        comm: &Communicator,
        (start, count, datatype, rank, tag): (Address, i64, Handle, i32, i32),
    ) -> Result<Self> {
        let key = if mode == Mode::Receive { comm.source(rank, tag) } else { comm.destination(rank, tag) }?;
        // Programs pass a null buffer with its usual count at the edge of a grid.
        let data = Data::new(start, if key.is_some() { count } else { count.min(0) }, datatype)?;
        Ok(Self { mode, key, memory: Memory::of(data)? })
    }

    /// `None` if there is nothing to wait for.
    ///
    /// # Safety
    /// If the memory is staged, it lives until the operation is done.
    #[inline(always)]
    pub unsafe fn start(&self, engine: &mut Engine, comm: &Communicator) -> Result<Option<RequestId>> {
        let Some(key) = self.key else { return Ok(None) };
        // SAFETY: the caller's promise.
        let span = unsafe { self.memory.span() };
        if self.mode == Mode::Receive {
            return Ok(Some(engine.recv(key, span)));
        }
        self.memory.pack();
        if self.mode != Mode::Buffered {
            return Ok(engine.send(key, span, self.mode == Mode::Synchronous));
        }
        attached::check_room(comm, span.len())?;
        let copy = Memory::scratch(span.len())?;
        // SAFETY: the engine is given the copy to keep until the send is done.
        let copied = unsafe { copy.span() };
        span.copy_to(0, copied, 0, span.len());
        if let Some(id) = engine.send(key, copied, false) {
            engine.abandon(id, Box::new(copy));
        }
        Ok(None)
    }

    /// Waits for the receive `id` into `memory`, and delivers what came.
    #[inline(always)]
    pub fn finish_receive(
        mut engine: Locked,
        id: Option<RequestId>,
        memory: &Memory,
        comm: &Communicator,
    ) -> (Status, Outcome) {
        let outcome = id.map(|id| engine.wait(id)).transpose();
        drop(engine);
        let status = Status::of_receive(comm, &outcome);
        memory.unpack(status.len_bytes());
        (status, outcome)
    }
}
