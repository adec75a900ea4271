//! Runs a collective in any of its three styles.

mod between_groups;
mod lists;
mod transfer;

pub use between_groups::Fold;
pub use lists::{Lists, Peers, Spread};
use selvedge::raw::{Call, Reduction};
pub use transfer::Transfer;

use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Result, ensure};
use crate::ffi::Ptr;
use crate::handles::{Handle, Ref};
use crate::request::{self, Work};

pub const SAME_BUFFERS: &str = "the send and receive buffers are the same; pass MPI_IN_PLACE for one";

#[derive(Clone, Copy)]
pub enum Style {
    Blocking,
    Nonblocking(Ptr<Handle>),
    /// With its info object.
    Persistent(Handle, Ptr<Handle>),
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

    /// Whom the call has a block for.
    #[inline(always)]
    pub fn peers(&self) -> Peers<'static> {
        Peers {
            count: self.comm.peers.len(),
            first: self.comm.first_peer,
            ranks: self.comm.all.members().len(),
            listed: &[],
        }
    }

    /// Sends each peer its block of `send`, and receives its block of `recv`. Without `send`, it is in place.
    #[inline(always)]
    pub fn exchange(&mut self, send: Option<Spread>, recv: Spread) -> Result {
        let (sent, received) = &mut *self.comm.lists.lock();
        let (call, transfer) = Transfer::of_exchange(self.peers(), (sent, send), (received, recv))?;
        self.run(&call, None, transfer)
    }

    /// Every collective that moves data between the groups of an inter-communicator is such an exchange.
    #[inline(never)]
    pub fn exchange_between_groups(&mut self, send: Spread, recv: Spread) -> Result {
        self.exchange(Some(send), recv)
    }

    /// Refuses a send buffer that is the receive buffer.
    #[inline(always)]
    pub fn run_apart(&mut self, call: &Call, reduction: Option<&Reduction>, transfer: Transfer) -> Result {
        ensure!(!transfer.has_one_buffer(), ERR_BUFFER, "{SAME_BUFFERS}");
        self.run(call, reduction, transfer)
    }

    #[inline(always)]
    pub fn run(&mut self, call: &Call, reduction: Option<&Reduction>, transfer: Transfer) -> Result {
        let direct = if let Style::Blocking = self.style { transfer.into_direct() } else { Err(transfer) };
        let buffers = match direct {
            Ok(buffers) => buffers,
            Err(transfer) => return self.run_with_state(call, reduction, transfer),
        };
        self.numbered = true;
        // SAFETY: the C caller vouched for both.
        Ok(unsafe { self.comm.all.run(call, reduction, buffers) }?)
    }

    /// Runs a call that has a copy or a request to keep.
    #[inline(never)]
    fn run_with_state(&mut self, call: &Call, reduction: Option<&Reduction>, mut transfer: Transfer) -> Result {
        transfer.separate()?;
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
