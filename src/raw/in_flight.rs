//! Starts requests and completes them, for a shell that keeps their memory itself.
//!
//! # Safety
//! Until a request is done, its bytes are as a [blocking call](super::blocking) requires, and its [`Prepared`] is moved
//! at most. Its id, like a [`Claimed`] or a [`Prepared`], is used only in the job that it came from, and is
//! neither abandoned nor detached once the request has been taken, abandoned or detached.

use selvedge_fabric::Locked;

use super::{Buffers, Claimed, Error, ExecError, MatchKey, Prepared, Rank, RawComm, Status};
use crate::memory::span;

/// Methods that only call the engine's namesakes for one request.
macro_rules! forward_by_id {
    ($($(#[$doc:meta])+ fn $name:ident(id $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)+) => {$(
        $(#[$doc])+
        #[inline(always)]
        pub fn $name(&mut self, id: RequestId $(, $argument: $kind)*) $(-> $result)? {
            self.0.$name(id.0 $(, $argument)*)
        }
    )+};
}

/// Names a request. The engine's own ids are plain data, with which safe code could free another caller's buffer.
///
/// ```compile_fail,E0277
/// let _: selvedge::raw::RequestId = selvedge::bytemuck::Zeroable::zeroed();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(selvedge_fabric::RequestId);

/// A job's requests, which one thread has at a time. No other call may be made while it is held.
pub struct InFlight<'a>(Locked<'a>);

impl RawComm {
    /// Takes the job's requests. Hold them for one call: nothing else moves meanwhile.
    #[inline(always)]
    pub fn in_flight(&self) -> InFlight<'_> {
        InFlight(self.0.worker().lock())
    }
}

impl InFlight<'_> {
    forward! {
        /// Moves everything on a little.
        fn progress(self: &mut Self) -> bool;
    }

    forward_by_id! {
        /// Whether a request's memory is the caller's again. Asking counts as waiting, in a report of a stall.
        fn is_done(id) -> bool;
        /// Waits until it is.
        fn wait_for(id);
        /// The outcome of a request that is done. Its id then names nothing.
        fn take(id) -> Result<Status, Error>;
        /// The same, if it is done and has no error. Otherwise it is left as it is.
        fn take_success(id) -> Option<Status>;
        /// Withdraws a receive that no message has matched.
        fn cancel(id) -> bool;
        /// Lets a send run on without its caller, and drops `memory` once it is done.
        fn abandon(id, memory: Box<dyn Send>);
        /// Lets a receive run on without its caller. `delivery` gets its length, and may make no call.
        fn detach(id, delivery: Box<dyn Fn(usize) + Send>);
    }

    /// Starts a send. `None` if it is done already.
    #[inline(always)]
    pub unsafe fn send(&mut self, key: MatchKey, data: *const [u8], synchronous: bool) -> Option<RequestId> {
        // SAFETY: the caller's promise.
        self.0.send(key, unsafe { span(data) }, synchronous).map(RequestId)
    }

    /// Starts a receive.
    #[inline(always)]
    pub unsafe fn recv(&mut self, key: MatchKey, into: *mut [u8]) -> RequestId {
        // SAFETY: the caller's promise.
        RequestId(self.0.recv(key, unsafe { span(into) }))
    }

    /// Starts to receive a message that was claimed.
    pub unsafe fn recv_claimed(&mut self, claimed: Claimed, into: *mut [u8]) -> RequestId {
        // SAFETY: the caller's promise.
        RequestId(self.0.recv_claimed(claimed, unsafe { span(into) }))
    }

    /// Starts a collective.
    #[inline(always)]
    pub unsafe fn start(&mut self, prepared: &mut Prepared, buffers: Buffers) -> Result<RequestId, ExecError> {
        // SAFETY: the caller's promise.
        unsafe { prepared.start(&mut self.0, buffers) }.map(RequestId)
    }

    /// Waits until one of `ids`, of which there are some, is done. They are looked through only when a request has ended.
    pub fn wait_for_any(&mut self, ids: &[RequestId]) {
        let mut seen = None;
        self.0.wait_until(|engine| seen.replace(engine.ended()) != seen && ids.iter().any(|id| engine.is_done(id.0)));
    }

    /// Notes that the caller still hopes for a message from `peer`, so that a loop of tests is reported as a stall.
    pub fn note_awaiting(&mut self, peer: Rank) {
        self.0.note_probing(MatchKey { context: 0, tag: MatchKey::ANY_TAG, peer });
    }
}
