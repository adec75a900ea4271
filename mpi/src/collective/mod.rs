//! Runs a collective in any of its three styles.

mod between_groups;
mod blocks;

pub use between_groups::Fold;
pub use blocks::{Lists, Spread};
use selvedge::raw::{Buffers, Call, Reduction};

use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::Memory;
use crate::error::{Result, ensure};
use crate::ffi::Ptr;
use crate::handles::{Handle, Ref};
use crate::request::{self, Work};

#[derive(Clone, Copy)]
pub enum Style {
    Blocking,
    Nonblocking(Ptr<Handle>),
    /// With its info object.
    Persistent(Handle, Ptr<Handle>),
}

/// The memory of one collective.
pub struct Transfer {
    send: Memory,
    recv: Memory,
    /// What the receive buffer holds beforehand matters.
    reads_recv: bool,
    fold: Option<Box<Fold>>,
}

impl Transfer {
    #[inline(always)]
    pub fn new(send: Memory, recv: Memory) -> Self {
        Self { send, recv, reads_recv: false, fold: None }
    }

    /// Without `send`, the call is in place.
    #[inline(always)]
    pub fn maybe_in_place(send: Option<Memory>, recv: Memory) -> Self {
        Self { reads_recv: send.is_none(), ..Self::new(send.unwrap_or(Memory::NONE), recv) }
    }

    /// For a rank of which the core asks a receive buffer, but writes nothing there.
    pub fn only_read(send: Memory) -> Self {
        let same = Memory::direct(send.start, send.len);
        Self::new(send, same)
    }

    /// Packs what must be, and gives what the core is to use.
    #[inline(always)]
    pub fn load(&self) -> Buffers {
        self.send.pack();
        if self.reads_recv {
            self.recv.pack();
        }
        Buffers { send: self.send.bytes(), recv: self.recv.bytes() }
    }

    #[inline(always)]
    pub fn must_deliver(&self) -> bool {
        self.recv.is_staged()
    }

    /// Brings the result into the program's buffer.
    #[inline(always)]
    pub fn deliver(&self) {
        match &self.fold {
            Some(fold) => fold.apply(&self.recv),
            None => self.recv.unpack(self.recv.len),
        }
    }
}

/// One call of a collective, while its arguments are worked out.
pub struct Collective<'a> {
    pub comm: &'a Ref<Communicator>,
    style: Style,
    numbered: bool,
}

/// Calls [`describe`] with a closure that is always inlined, so that each export has only the code of its own style.
macro_rules! collective {
    ($comm:expr, $style:expr, |$call:ident| $body:expr) => {
        $crate::collective::describe(
            $comm,
            $style,
            #[inline(always)]
            |$call| $body,
        )
    };
}
pub(crate) use collective;

/// Has `describe` check the arguments and then [`run`](Collective::run) the call.
#[inline(always)]
pub fn describe(comm: Handle, style: Style, describe: impl FnOnce(&mut Collective) -> Result) -> Result {
    let comm = Communicator::of(comm)?;
    let mut collective = Collective { comm: &comm, style, numbered: false };
    let outcome = describe(&mut collective);
    if !collective.numbered {
        // Otherwise this rank's next call would meet the others' present one.
        comm.all.skip();
    }
    outcome
}

impl Collective<'_> {
    /// Checks a root of an intra-communicator, and says whether it is this rank.
    #[inline]
    pub fn root(&self, root: i32) -> Result<(usize, bool)> {
        let size = self.comm.peers.len();
        ensure!(
            (root as usize) < size,
            ERR_ROOT,
            "the root {root} is not among these {size} ranks, which count from 0"
        );
        Ok((root as usize, root as usize == self.comm.rank))
    }

    /// Refuses a send buffer that is the receive buffer.
    #[inline(always)]
    pub fn run_apart(&mut self, call: &Call, reduction: Option<&Reduction>, transfer: Transfer) -> Result {
        let Transfer { send, recv, .. } = &transfer;
        let aliased = send.start == recv.start && send.len > 0 && recv.len > 0;
        ensure!(!aliased, ERR_BUFFER, "the send and receive buffers are the same; pass MPI_IN_PLACE for one");
        self.run(call, reduction, transfer)
    }

    #[inline(always)]
    pub fn run(&mut self, call: &Call, reduction: Option<&Reduction>, transfer: Transfer) -> Result {
        let Transfer { send, recv, reads_recv, fold } = transfer;
        if !matches!(self.style, Style::Blocking) || send.is_staged() || recv.is_staged() {
            let transfer = Transfer { send: send.rebuilt(), recv: recv.rebuilt(), reads_recv, fold };
            return self.run_with_state(call, reduction, transfer);
        }
        let buffers = Buffers { send: send.bytes(), recv: recv.bytes() };
        // Nothing is owned. Saying so saves the tests for it after the call.
        std::mem::forget((send, recv, fold));
        self.numbered = true;
        // SAFETY: the C caller vouched for both.
        Ok(unsafe { self.comm.all.run(call, reduction, buffers) }?)
    }

    /// Runs a call that has a copy or a request to keep.
    #[inline(never)]
    fn run_with_state(&mut self, call: &Call, reduction: Option<&Reduction>, transfer: Transfer) -> Result {
        let (request, persistent) = match self.style {
            Style::Blocking => {
                self.numbered = true;
                // SAFETY: `transfer` outlives the call, and the C caller vouched for the rest.
                unsafe { self.comm.all.run(call, reduction, transfer.load()) }?;
                transfer.deliver();
                return Ok(());
            }
            Style::Nonblocking(request) => (request, false),
            Style::Persistent(hints, request) => (crate::hints::check(hints).map(|()| request)?, true),
        };
        request.set(REQUEST_NULL)?;
        self.numbered = true;
        let group = &self.comm.all;
        let prepared = if persistent { group.plan(call, reduction) } else { group.prepare(call, reduction) }?;
        request.set(request::submit(self.comm.clone(), Work::Collective(prepared, transfer), persistent)?)
    }
}
