//! The sends, receives and probes that return when they are done.

use bytemuck::Pod;
use selvedge_fabric::{Engine, MatchKey};

use super::{Source, Status, Tag};
use crate::error::Cause;
use crate::memory::span;
use crate::{Comm, ErrorKind, Result};

impl Comm {
    #[inline(always)]
    fn named<R>(&self, call: &'static str, body: impl FnOnce() -> Result<R, Cause>) -> Result<R> {
        body().map_err(|cause| self.error(call, cause))
    }

    #[inline(always)]
    fn send_and_wait<T: Pod>(&self, data: &[T], key: MatchKey, synchronous: bool) -> Result<(), Cause> {
        let mut engine = self.worker().lock();
        // SAFETY: `data` is borrowed until the operation is done, below.
        let id = engine.send(key, unsafe { span(data) }, synchronous);
        engine.flush();
        Ok(id.map_or(Ok(()), |id| engine.wait(id).map(drop))?)
    }

    /// Sends `data` to rank `to`, and returns when it may be changed again.
    ///
    /// A small message is usually on its way at once, but any send may have to wait for its receive. So two ranks
    /// that send to each other need [`sendrecv`](Self::sendrecv) or a nonblocking call.
    #[inline(always)]
    pub fn send<T: Pod>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.named("send", || self.send_and_wait(data, self.key(to, tag)?, false))
    }

    /// Sends `data`, and returns only once a receive has matched it.
    pub fn send_synchronous<T: Pod>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.named("send_synchronous", || self.send_and_wait(data, self.key(to, tag)?, true))
    }

    /// Receives a message into the front of `into`. A longer one is an error, and the next message is unharmed.
    #[inline(always)]
    pub fn recv<T: Pod>(&self, into: &mut [T], from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        self.named("recv", || {
            let key = self.key(from, tag)?;
            let mut engine = self.worker().lock();
            // SAFETY: `into` is borrowed until the operation is done, below.
            let into = unsafe { span(&raw mut *into) };
            if engine.is_idle()
                && let Ok(len) = engine.try_recv(key, None, (into, None), true)
            {
                return self.status(selvedge_fabric::Status { peer: key.peer, tag: key.tag, len }, size_of::<T>());
            }
            let id = engine.recv(key, into);
            self.status(engine.wait(id)?, size_of::<T>())
        })
    }

    /// Sends and receives at once, so that neither waits for the other.
    pub fn sendrecv<S: Pod, R: Pod>(
        &self,
        (data, to, send_tag): (&[S], usize, u32),
        (into, from, recv_tag): (&mut [R], impl Into<Source>, impl Into<Tag>),
    ) -> Result<Status> {
        self.named("sendrecv", || {
            let (to, from) = (self.key(to, send_tag)?, self.key(from, recv_tag)?);
            let mut engine = self.worker().lock();
            // SAFETY: both are borrowed until their operations are done, below.
            let (data, into) = unsafe { (span(data), span(&raw mut *into)) };
            let (send, recv) = (engine.send(to, data, false), engine.recv(from, into));
            engine.flush();
            let sent = send.map(|id| engine.wait(id)).transpose();
            if sent.is_err() {
                engine.cancel(recv);
            }
            let received = engine.wait(recv);
            self.status(sent.and(received)?, size_of::<R>())
        })
    }

    /// Waits until `look` finds the message that `key` matches.
    fn wait_for_message<R>(
        &self,
        key: MatchKey,
        look: impl Fn(&mut Engine, MatchKey) -> Result<Option<R>, selvedge_fabric::Error>,
    ) -> Result<R, Cause> {
        let mut found = None;
        self.worker().lock().wait_until(|engine| {
            found = look(engine, key).transpose();
            if found.is_none() {
                engine.note_probing(key);
            }
            found.is_some()
        });
        Ok(found.unwrap_or(Err(selvedge_fabric::Error::Closed))?)
    }

    /// Waits for a message, and tells of it without receiving it.
    ///
    /// Another thread may receive it first: [`recv_vec`](Self::recv_vec) leaves no such gap.
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        self.named("probe", || self.status(self.wait_for_message(self.key(from, tag)?, Engine::probe)?, 1))
    }

    /// Tells of a message if one has come, without waiting or receiving it.
    pub fn try_probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Option<Status>> {
        self.named("try_probe", || {
            let key = self.key(from, tag)?;
            let mut engine = self.worker().lock();
            let mut found = engine.probe(key)?;
            if found.is_none() && engine.progress() {
                found = engine.probe(key)?;
            }
            found.map(|found| self.status(found, 1)).transpose()
        })
    }

    /// Receives a message of any length into a new vector. One that memory cannot hold is an error, and is lost.
    pub fn recv_vec<T: Pod>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<(Vec<T>, Status)> {
        self.named("recv_vec", || {
            let claimed = self.wait_for_message(self.key(from, tag)?, Engine::claim)?;
            let len_bytes = claimed.status().len;
            let allocated = bytemuck::allocation::try_zeroed_vec::<T>(len_bytes.div_ceil(size_of::<T>()));
            let (fits, mut elements) = (allocated.is_ok(), allocated.unwrap_or_default());
            let mut engine = self.worker().lock();
            // SAFETY: `elements` lives, untouched, until the operation is done, below.
            let id = engine.recv_claimed(claimed, unsafe { span(&raw mut *elements) });
            let outcome = engine.wait(id);
            if !fits {
                return Err(Cause::new(
                    ErrorKind::Resource,
                    format_args!("no memory for a message of {len_bytes} bytes"),
                ));
            }
            Ok((elements, self.status(outcome?, size_of::<T>())?))
        })
    }
}
