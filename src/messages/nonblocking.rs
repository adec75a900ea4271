//! The sends and receives that return at once with a request.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytemuck::Pod;
use selvedge_fabric::{MatchKey, RequestId, Span, Worker};

use super::{Source, Status, Tag};
use crate::error::Cause;
use crate::memory::sealed::{Held, Token};
use crate::memory::span;
use crate::request::{Outcome, Schedule};
use crate::waiting::sealed::Tracked;
use crate::{Comm, Failed, Memory, MemoryMut, Request, Result};

/// What is done with a message's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Send,
    SendSynchronous,
    /// Only for [`MemoryMut`].
    Receive,
}

impl Action {
    #[inline(always)]
    pub(super) fn start(self, engine: &mut selvedge_fabric::Engine, key: MatchKey, span: Span) -> Option<RequestId> {
        match self {
            Self::Receive => Some(engine.recv_droppable(key, span)),
            send => engine.send(key, span, send == Self::SendSynchronous),
        }
    }
}

impl Comm {
    #[inline(always)]
    pub(crate) fn start_message<T: Pod, B: Memory<T>>(
        &self,
        call: &'static str,
        action: Action,
        key: Result<MatchKey, Cause>,
        mut memory: B,
    ) -> Result<Request<B>, Failed<B>> {
        match key {
            Ok(key) => {
                let (elements, aside) = memory.elements_of_message(Token);
                // SAFETY: the request holds the memory, and what was set aside, until the operation is done.
                let id = action.start(&mut self.worker().lock(), key, unsafe { span(elements) });
                Ok(Request::new(self, call, id, aside.map_or(Schedule::None, Schedule::Aside), memory))
            }
            Err(cause) => Err(Failed { error: self.error(call, cause), buffers: memory }),
        }
    }

    /// Starts to send `data` to rank `to`.
    ///
    /// Small messages started in a row share packets on a network. None waits for that longer than until the next
    /// wait that has to, or about a millisecond.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let sending = world.isend(vec![world.rank()], next, 7)?;
    /// let mut got = [0];
    /// world.recv(&mut got, previous, 7)?;
    /// let sent = sending.wait()?;
    /// assert_eq!((sent[0], got[0]), (world.rank(), previous));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such rank, or the tag is over [`MAX_TAG`](crate::MAX_TAG). Any other error
    /// comes from [`Request::wait`].
    #[doc(alias = "MPI_Isend")]
    #[inline(always)]
    pub fn isend<T: Pod, B: Memory<T>>(&self, data: B, to: usize, tag: u32) -> Result<Request<B>, Failed<B>> {
        self.start_message("isend", Action::Send, self.key(to, tag), data)
    }

    /// Starts a send that is not done until a receive has matched it.
    ///
    /// It is used as [`isend`](Self::isend) is, and has the same errors.
    #[doc(alias = "MPI_Issend")]
    pub fn isend_synchronous<T: Pod, B: Memory<T>>(
        &self,
        data: B,
        to: usize,
        tag: u32,
    ) -> Result<Request<B>, Failed<B>> {
        self.start_message("isend_synchronous", Action::SendSynchronous, self.key(to, tag), data)
    }

    /// Starts to receive a message into the front of `into`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let receive = world.irecv(vec![0u32; 4], previous, 7)?;
    /// world.send(&[1u32, 2], next, 7)?;
    /// let (data, status) = receive.wait()?;
    /// assert_eq!(data[..status.count::<u32>()], [1, 2]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such rank, or the tag is over [`MAX_TAG`](crate::MAX_TAG). Any other error
    /// comes from [`Receive::wait`].
    #[doc(alias = "MPI_Irecv")]
    #[inline(always)]
    pub fn irecv<T: Pod, B: MemoryMut<T>>(
        &self,
        into: B,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Receive<B>, Failed<B>> {
        let request = self.start_message("irecv", Action::Receive, self.key(from, tag), into)?;
        Ok(Receive { request, element_bytes: size_of::<T>() })
    }
}

/// A receive in flight: a [`Request`] that also tells of its message, and can be cancelled.
///
/// It is safe to drop at any time, as `select!` and `timeout` do. A message that it has matched then goes to the next
/// receive, ahead of its sender's messages that no receive has matched yet.
#[doc(alias = "MPI_Request")]
#[must_use = "dropping a receive cancels it"]
pub struct Receive<B> {
    request: Request<B>,
    element_bytes: usize,
}

impl<B: Held> Receive<B> {
    /// Whether [`wait`](Self::wait) would return at once. If not, it first moves everything in flight on a little.
    ///
    /// See the example of [`Request::test`].
    #[doc(alias = "MPI_Test")]
    #[inline(always)]
    pub fn test(&self) -> bool {
        self.request.test()
    }

    /// Waits for the message, and gives the memory back, with the error if there was one.
    ///
    /// See the example of [`Comm::irecv`].
    ///
    /// # Errors
    /// `Truncated` if the message is longer than the memory, or is not a whole number of elements. The memory then
    /// holds what fits. Also [those of any message](Comm#errors-of-messages).
    #[doc(alias = "MPI_Wait")]
    #[inline(always)]
    pub fn wait(mut self) -> Result<(B, Status), Failed<B>> {
        let outcome = self.request.block();
        self.conclude(outcome)
    }

    /// Gives the memory back: with no status if the receive was withdrawn, leaving any message for the next one, or
    /// with the message if one had matched it already.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let receive = world.irecv(vec![0u8; 16], selvedge::Source::Any, 7)?;
    /// let (memory, status) = receive.cancel()?;
    /// assert_eq!((memory.len(), status), (16, None));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// None if it was withdrawn, and otherwise as for [`wait`](Self::wait).
    #[doc(alias("MPI_Cancel", "MPI_Test_cancelled"))]
    pub fn cancel(mut self) -> Result<(B, Option<Status>), Failed<B>> {
        let cancelled = self.request.id().is_some_and(|id| self.request.comm().worker().lock().cancel(id));
        let outcome = self.request.block();
        if cancelled {
            self.request.give_back(Ok(None))
        } else {
            self.conclude(outcome).map(|(memory, status)| (memory, Some(status)))
        }
    }

    #[inline(always)]
    fn conclude(&mut self, outcome: Outcome) -> Result<(B, Status), Failed<B>> {
        let comm = self.request.comm();
        let found = outcome.and_then(|found| found.ok_or(selvedge_fabric::Error::Closed)).map_err(Cause::from);
        let status = found.and_then(|found| comm.status(found, self.element_bytes));
        let status = status.map_err(|cause| comm.error("irecv", cause));
        self.request.give_back(status)
    }
}

impl<B: Held> Future for Receive<B> {
    type Output = Result<(B, Status), Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.request.poll_outcome(context).map(|outcome| self.conclude(outcome))
    }
}

impl<B: Held> Tracked for Receive<B> {
    #[inline(always)]
    fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)> {
        self.request.operation(Token)
    }
}

impl<B: Held> fmt::Debug for Receive<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
