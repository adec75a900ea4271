//! The calls that return when they are done, for every shell.
//!
//! # Safety
//! Until such a call returns, its bytes are initialised, nothing else writes them, and nothing else reads those that it
//! receives into. A [`Claimed`] or a [`Reduction`] is used only in the job that it came from.

use selvedge_fabric::{Engine, Locked, Span};

use super::{Buffers, Call, Claimed, Error, ExecError, MatchKey, RawComm, Reduction, Status};
use crate::memory::span;

#[inline(always)]
fn receive(engine: &mut Locked<'_>, key: MatchKey, into: Span) -> Result<Status, Error> {
    if engine.may_run_inline()
        && let Ok(len) = engine.try_recv(key, None, (into, None), true)
    {
        return Ok(Status { peer: key.peer, tag: key.tag, len });
    }
    let id = engine.recv(key, into);
    engine.wait(id)
}

impl RawComm {
    /// Makes a collective call.
    #[inline(always)]
    pub unsafe fn run(&self, call: &Call, reduction: Option<&Reduction>, buffers: Buffers) -> Result<(), ExecError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.run(call, reduction, buffers) }
    }

    /// Sends, and if `synchronous`, waits until a receive has matched.
    #[inline(always)]
    pub unsafe fn send(&self, key: MatchKey, data: *const [u8], synchronous: bool) -> Result<(), Error> {
        let mut engine = self.0.worker().lock();
        // SAFETY: the caller's promise, and the wait below.
        let id = engine.send(key, unsafe { span(data) }, synchronous);
        engine.flush();
        id.map_or(Ok(()), |id| engine.wait(id).map(drop))
    }

    /// Receives, with no request if the message is eager.
    #[inline(always)]
    pub unsafe fn recv(&self, key: MatchKey, into: *mut [u8]) -> Result<Status, Error> {
        // SAFETY: the caller's promise.
        receive(&mut self.0.worker().lock(), key, unsafe { span(into) })
    }

    /// Sends and receives at once.
    #[inline(always)]
    pub unsafe fn sendrecv(&self, send: (MatchKey, *const [u8]), recv: (MatchKey, *mut [u8])) -> Result<Status, Error> {
        // SAFETY: the caller's promise, and the waits below.
        let (mut engine, data, into) = unsafe { (self.0.worker().lock(), span(send.1), span(recv.1)) };
        let Some(send) = engine.send(send.0, data, false) else {
            engine.flush();
            return receive(&mut engine, recv.0, into);
        };
        let recv = engine.recv(recv.0, into);
        engine.flush();
        let sent = engine.wait(send);
        if sent.is_err() {
            engine.cancel(recv);
        }
        sent.and(engine.wait(recv))
    }

    /// Receives a message that was [claimed](Self::claim).
    pub unsafe fn recv_claimed(&self, claimed: Claimed, into: *mut [u8]) -> Result<Status, Error> {
        let mut engine = self.0.worker().lock();
        // SAFETY: the caller's promise, and the wait below.
        let id = engine.recv_claimed(claimed, unsafe { span(into) });
        engine.wait(id)
    }

    /// The message that a receive with `key` would take, if it has come. With `waiting`, there always is one.
    pub fn probe(&self, key: MatchKey, waiting: bool) -> Result<Option<Status>, Error> {
        self.search(key, waiting, Engine::probe)
    }

    /// The same, but the message is then the caller's alone.
    pub fn claim(&self, key: MatchKey, waiting: bool) -> Result<Option<Claimed>, Error> {
        self.search(key, waiting, Engine::claim)
    }

    fn search<T>(
        &self,
        key: MatchKey,
        waiting: bool,
        look: impl Fn(&mut Engine, MatchKey) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let mut engine = self.0.worker().lock();
        let mut found = look(&mut engine, key).transpose();
        if found.is_none() && waiting {
            engine.wait_until(|engine| {
                engine.note_probing(key);
                found = look(engine, key).transpose();
                found.is_some()
            });
        } else if found.is_none() && engine.progress() {
            return look(&mut engine, key);
        }
        found.transpose()
    }
}
