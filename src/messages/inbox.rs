//! Receives messages of unknown length without blocking.
//!
//! An inbox watches for a message without matching it. Only when asked does it claim one and allocate for it, and the
//! transfer then belongs to the inbox, not to the future that started it.

use std::fmt;

use bytemuck::Pod;
use selvedge_fabric::{MatchKey, RequestId, Worker};

use super::{Source, Status, Tag};
use crate::error::Cause;
use crate::memory::sealed::{Elements, Token};
use crate::memory::span;
use crate::request::Schedule;
use crate::waiting::sealed::Tracked;
use crate::{Comm, ErrorKind, Request, Result, wait_all};

const CALL: &str = "inbox";

/// The messages that match a source and a tag, each in a new `Vec`. Made by [`Comm::inbox`].
///
/// No message is lost if a future of [`next`](Self::next), or the inbox itself, is dropped. In
/// [`wait_any`](crate::wait_any) or [`Pending::wait_for`](crate::Pending::wait_for), an inbox is done when a message has
/// begun to arrive. Until the inbox is asked for that message, any other receive may take it.
///
/// ```
/// use selvedge::{Pending, Source};
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let mut inbox = world.inbox::<u64>(Source::Any, 7)?;
/// assert!(!inbox.wait_for(std::time::Duration::from_millis(1)));
/// let sending = world.isend(vec![1u64, 2, 3], world.rank(), 7)?;
/// let (data, status) = inbox.recv()?;
/// assert_eq!((data, status.source), (vec![1, 2, 3], world.rank()));
/// # sending.wait()?;
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// # Errors
/// As for [`Comm::recv_vec`]. After an error that is not fatal, the inbox goes on with the next message.
pub struct Inbox<T: Pod + Send + Sync> {
    key: MatchKey,
    /// The transfer of a message, or else a watch, which holds no memory.
    request: Request<Vec<T>>,
    claimed: Option<selvedge_fabric::Status>,
}

impl Comm {
    /// An inbox for the messages that a receive with `from` and `tag` would match. An error if either is out of range.
    #[doc(alias("MPI_Improbe", "MPI_Imrecv"))]
    pub fn inbox<T: Pod + Send + Sync>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Inbox<T>> {
        const { assert!(size_of::<T>() > 0, "elements must have a size") };
        let key = self.key(from, tag).map_err(|cause| self.error(CALL, cause))?;
        Ok(Inbox { key, request: self.watch(key), claimed: None })
    }

    fn watch<T: Pod + Send + Sync>(&self, key: MatchKey) -> Request<Vec<T>> {
        let id = self.worker().lock().watch(key);
        Request::new(self, CALL, Some(id), Schedule::None, Vec::new())
    }
}

impl<T: Pod + Send + Sync> Inbox<T> {
    /// The next message, on any executor. It is safe to cancel.
    pub async fn next(&mut self) -> Result<(Vec<T>, Status)> {
        loop {
            std::future::poll_fn(|context| self.request.poll_done(context)).await;
            if let Some(message) = self.advance()? {
                return Ok(message);
            }
        }
    }

    /// Waits for the next message.
    pub fn recv(&mut self) -> Result<(Vec<T>, Status)> {
        loop {
            wait_all(std::slice::from_ref(&self.request));
            if let Some(message) = self.advance()? {
                return Ok(message);
            }
        }
    }

    /// The next message, if all of it has come.
    pub fn try_recv(&mut self) -> Result<Option<(Vec<T>, Status)>> {
        while self.request.test() {
            if let Some(message) = self.advance()? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Replaces the request, which is done, with the next.
    fn advance(&mut self) -> Result<Option<(Vec<T>, Status)>> {
        let comm = self.request.comm().clone();
        let idle = Request::new(&comm, CALL, None, Schedule::None, Vec::new());
        let (done, claimed) = (std::mem::replace(&mut self.request, idle).wait(), self.claimed.take());
        let message = done.map_err(|failed| failed.error).and_then(|data| {
            let status = match claimed {
                Some(found) => comm.status(found, size_of::<T>()).map(Some),
                None => self.claim(&comm).map(|()| None),
            };
            Ok(status.map_err(|cause| comm.error(CALL, cause))?.map(|status| (data, status)))
        });
        if self.claimed.is_none() {
            self.request = comm.watch(self.key);
        }
        message
    }

    /// Starts the transfer of the message that the watch saw, unless another receive has taken it.
    fn claim(&mut self, comm: &Comm) -> Result<(), Cause> {
        let Some(claimed) = comm.worker().lock().claim(self.key)? else { return Ok(()) };
        let found = claimed.status();
        let allocated = bytemuck::allocation::try_zeroed_vec::<T>(found.len.div_ceil(size_of::<T>()));
        let (fits, mut data) = (allocated.is_ok(), allocated.unwrap_or_default());
        // SAFETY: the request holds the memory until the operation is done.
        let id = comm.worker().lock().recv_claimed(claimed, unsafe { span(data.elements(Token)) });
        let request = Request::new(comm, CALL, Some(id), Schedule::None, data);
        if !fits {
            drop(request.wait());
            return Err(Cause::new(
                ErrorKind::Resource,
                format_args!("no memory for a message of {} bytes", found.len),
            ));
        }
        (self.request, self.claimed) = (request, Some(found));
        Ok(())
    }
}

impl<T: Pod + Send + Sync> Tracked for Inbox<T> {
    fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)> {
        self.request.operation(Token)
    }
}

impl<T: Pod + Send + Sync> fmt::Debug for Inbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(self.request.comm()).finish()
    }
}
