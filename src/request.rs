//! A nonblocking call in flight, which holds its memory until it is done.

use std::fmt;
use std::future::Future;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use selvedge_coll::exec::{Prepared, PreparedMultiphase};
use selvedge_fabric::RequestId;

use crate::memory::sealed::{Held, Token};
use crate::{Comm, Failed, Result};

/// How an operation ended. A send that needed no request has no status.
pub(crate) type Outcome = Result<Option<selvedge_fabric::Status>, selvedge_fabric::Error>;

/// The schedule that the engine is running for a request.
pub(crate) enum Schedule {
    /// The request is a single message.
    None,
    /// Likewise, and its elements have been set aside here.
    Aside(Box<dyn std::any::Any + Send + Sync>),
    /// It goes back to its communicator's cache.
    Once(Prepared),
    /// A multi-phase collective, which has a result of its own.
    Multiphase(PreparedMultiphase),
    /// Keeps the plan's schedule alive.
    Planned(#[expect(dead_code, reason = "it is only held")] Arc<parking_lot::Mutex<Prepared>>),
}

/// A nonblocking call that holds the memory `B`. Waiting for it, or awaiting it on any executor, gives that back.
///
/// If it is dropped the call runs on, and the memory is freed once it is done.
#[doc(alias = "MPI_Request")]
#[must_use = "only waiting gives the memory back and tells of an error"]
pub struct Request<B> {
    comm: Comm,
    call: &'static str,
    /// `None` if there is nothing to wait for.
    id: Option<RequestId>,
    /// Dropped by hand, since most requests have none and the call to find that out shows in a small message's time.
    schedule: ManuallyDrop<Schedule>,
    /// `None` once it has been given back.
    held: Option<B>,
    /// [`Held::keep`], so that the type needs no bound.
    keep: fn(B, Token) -> Box<dyn Send>,
}

impl<B: Held> Request<B> {
    /// `id` uses no memory but that of `held` and `schedule`.
    #[inline(always)]
    pub(crate) fn new(comm: &Comm, call: &'static str, id: Option<RequestId>, schedule: Schedule, mut held: B) -> Self {
        if let Some(id) = id {
            held.begin(Token, comm.worker(), id);
        }
        Self { comm: comm.clone(), call, id, schedule: ManuallyDrop::new(schedule), held: Some(held), keep: B::keep }
    }

    /// Whether [`wait`](Self::wait) would return at once. If not, it first moves everything in flight on a little.
    ///
    /// Unlike `MPI_Test` it leaves the request as it is, and a call that has failed is done too.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let request = world.iallreduce_in_place(vec![1], selvedge::Sum)?;
    /// while !request.test() {
    ///     // Compute a little.
    /// }
    /// assert_eq!(request.wait()?, [world.size()]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[doc(alias("MPI_Test", "MPI_Request_get_status"))]
    #[inline(always)]
    pub fn test(&self) -> bool {
        self.id.is_none_or(|id| self.comm.worker().lock().test(id))
    }

    /// Waits until the call is done, and gives the memory back, with the error if there was one.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let request = world.iallgather(vec![world.rank()], vec![0; world.size()])?;
    /// let (_send, recv) = request.wait()?;
    /// assert!(recv.into_iter().eq(0..world.size()));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// [The cause](Comm#errors) if the job has failed, and `Closed` if this rank's job ended first. A send gives
    /// `PeerFinished` if its receiver has finished without taking it.
    #[doc(alias = "MPI_Wait")]
    #[inline(always)]
    pub fn wait(mut self) -> Result<B, Failed<B>> {
        let outcome = self.block();
        self.conclude(outcome)
    }

    #[inline(always)]
    fn conclude(&mut self, outcome: Outcome) -> Result<B, Failed<B>> {
        let result = outcome.map_err(|error| self.comm.error(self.call, error));
        self.give_back(result).map(|(buffers, _)| buffers)
    }

    #[inline(always)]
    pub(crate) fn comm(&self) -> &Comm {
        &self.comm
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> Option<RequestId> {
        self.id
    }

    #[inline(always)]
    pub(crate) fn block(&mut self) -> Outcome {
        let Some(id) = self.id.take() else { return Ok(None) };
        Ok(Some(self.comm.worker().lock().wait(id)?))
    }

    pub(crate) fn poll_outcome(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_done(context).map(|()| self.block())
    }

    pub(crate) fn poll_done(&self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(id) = self.id {
            let waker = context.waker().clone();
            let mut engine = self.comm.worker().lock();
            if !engine.test(id) {
                engine.wake_when_done(id, waker);
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Gives the memory of an operation that is done back, with its result.
    #[inline(always)]
    pub(crate) fn give_back<R>(&mut self, result: Result<R>) -> Result<(B, R), Failed<B>> {
        debug_assert!(self.id.is_none());
        let mut buffers = self.held.take().expect("a request is not polled again once it is ready");
        if self.has_schedule() {
            match self.take_schedule() {
                Schedule::Once(prepared) => self.comm.core().recycle(prepared),
                Schedule::Aside(elements) => buffers.restore(Token, elements),
                _ => {}
            }
        }
        match result {
            Ok(value) => Ok((buffers, value)),
            Err(error) => Err(Failed { error, buffers }),
        }
    }
}

impl<B> Request<B> {
    #[inline(always)]
    fn has_schedule(&self) -> bool {
        !matches!(*self.schedule, Schedule::None)
    }

    #[inline(always)]
    pub(crate) fn take_schedule(&mut self) -> Schedule {
        std::mem::replace(&mut self.schedule, Schedule::None)
    }

    #[cold]
    fn abandon(&mut self, id: RequestId) {
        let (schedule, held) = (self.take_schedule(), self.held.take());
        if self.comm.worker().is_forked() {
            return;
        }
        self.comm.worker().lock().abandon(id, Box::new((held.map(|held| (self.keep)(held, Token)), schedule)));
    }
}

impl<B> Drop for Request<B> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.abandon(id);
        } else if self.has_schedule() {
            drop(self.take_schedule());
        }
    }
}

/// The memory stays where it is however the request moves.
impl<B: Held> Unpin for Request<B> {}

impl<B: Held> Future for Request<B> {
    type Output = Result<B, Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_outcome(context).map(|outcome| self.conclude(outcome))
    }
}

impl<B: Held> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.call).finish()
    }
}
