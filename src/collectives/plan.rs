//! Persistent collectives: planned once, started many times, on any buffers.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::Mutex;
use selvedge_coll::exec::{Buffers, ExecError, Prepared};
use selvedge_fabric::RequestId;

use super::alltoall::varying;
use super::styles::{Holding, borrowed};
use crate::error::Cause;
use crate::memory::sealed::Held;
use crate::request::Schedule;
use crate::{Blocks, Comm, Failed, Memory, MemoryMut, Request, Result};

/// A plan's latest nonblocking start.
#[derive(Default)]
pub(super) struct LatestStart(pub Option<RequestId>);

impl LatestStart {
    /// Waits for it if its request was dropped. An error if the caller still has that.
    #[cold]
    pub(super) fn settle(&mut self, comm: &Comm, name: &'static str) -> Result<()> {
        if let Some(id) = self.0 {
            let mut engine = comm.worker().lock();
            if !engine.is_released(id) {
                return Err(comm.error(name, ExecError::StillRunning));
            }
            engine.wait_for(id);
        }
        self.0 = None;
        Ok(())
    }
}

/// A plan with its types erased.
pub(crate) struct Planned {
    comm: Comm,
    name: &'static str,
    /// A request has a second handle, only to keep it alive. The mutex is never locked.
    prepared: Arc<Mutex<Prepared>>,
    latest: LatestStart,
    /// Whether it takes new counts.
    recountable: bool,
}

impl Planned {
    pub(super) fn new(comm: &Comm, name: &'static str, prepared: Prepared) -> Self {
        let (prepared, latest) = (Arc::new(Mutex::new(prepared)), LatestStart::default());
        Self { comm: comm.clone(), name, prepared, latest, recountable: false }
    }

    /// The schedule, once no start uses it.
    #[inline(always)]
    fn idle(&mut self, name: &'static str) -> Result<(&Comm, &mut Prepared)> {
        if Arc::get_mut(&mut self.prepared).is_none() {
            self.latest.settle(&self.comm, name)?;
        }
        // SAFETY: the latest start has ended, and no other handle looks inside.
        Ok((&self.comm, unsafe { &mut *self.prepared.data_ptr() }))
    }

    /// # Safety
    /// The buffers are borrowed until this returns.
    #[inline(always)]
    unsafe fn run(&mut self, buffers: Buffers) -> Result<()> {
        let name = self.name;
        let (comm, prepared) = self.idle(name)?;
        // SAFETY: the caller's promise.
        let outcome = unsafe { prepared.run(&mut comm.worker().lock(), buffers) };
        outcome.map_err(|error| comm.collective_error(name, error))
    }

    #[inline(always)]
    fn start<B: Held>(&mut self, Holding { held, buffers }: Holding<B>) -> Result<Request<B>, Failed<B>> {
        let name = self.name;
        let started = self.idle(name).and_then(|(comm, prepared)| {
            // SAFETY: the request holds the memory until the operation is done, and a handle that keeps the plan from use.
            let started = unsafe { prepared.start(&mut comm.worker().lock(), buffers) };
            started.map_err(|error| comm.collective_error(name, error))
        });
        match started {
            Ok(id) => {
                self.latest.0 = Some(id);
                Ok(Request::new(&self.comm, name, Some(id), Schedule::Planned(self.prepared.clone()), held))
            }
            Err(error) => Err(Failed { error, buffers: held }),
        }
    }
}

impl fmt::Debug for Planned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A persistent collective from one buffer of `T` to another. It holds its schedule and scratch, and nothing
/// allocates from a start to the end of its wait. The exception is an alltoallv by `nodes`, when the counts of a rank of
/// this node are new.
///
/// Making a plan is a collective call. After that, ranks may start their plans in different orders. Buffers may
/// change from start to start, and may be longer than the plan needs.
///
/// While the request of one start is held, another start is refused, and does not count. If that request was dropped,
/// the next start first waits for its call to end.
#[doc(alias = "MPI_Request")]
#[derive(Debug)]
pub struct Plan<T>(Planned, PhantomData<fn(T) -> T>);

impl<T: Pod> Plan<T> {
    pub(super) fn recountable(self) -> Self {
        Self(Planned { recountable: true, ..self.0 }, PhantomData)
    }

    /// Starts it.
    ///
    /// See the example of [`Comm::alltoall_plan`].
    ///
    /// # Errors
    /// `InvalidArgument` if the last start's request is still held. It is also that if a buffer is too short or the
    /// last [`recount`](Self::recount) was refused, and this rank has then
    /// [skipped the call](Comm#errors-of-collectives). Any other error comes from [`Request::wait`].
    #[doc(alias = "MPI_Start")]
    #[inline(always)]
    pub fn start<S: Memory<T>, R: MemoryMut<T>>(
        &mut self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        self.0.start(Holding::both(send, recv))
    }

    /// Starts it and waits.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut plan = world.allreduce_plan::<usize>(1, selvedge::Sum)?;
    /// for step in 1..=3 {
    ///     let mut total = [0];
    ///     plan.run(&[step], &mut total)?;
    ///     assert_eq!(total, [step * world.size()]);
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`start`](Self::start) and of [`Request::wait`].
    #[inline(always)]
    pub fn run(&mut self, send: &[T], recv: &mut [T]) -> Result<()> {
        // SAFETY: both slices are borrowed until the call returns.
        unsafe { self.0.run(borrowed(send, recv)) }
    }

    /// Gives a plan made by [`Comm::alltoallv_plan`] new blocks, which hold from its next start.
    ///
    /// It sends nothing, and only a rank whose blocks change need call it. Unless their bound or their kind changes, it
    /// neither allocates nor registers. If the blocks are refused, the plan cannot start until it has others.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut counts = vec![1; world.size()];
    /// let mut plan = world.alltoallv_plan::<u8>(&counts, &counts)?;
    /// counts.fill(2);
    /// plan.recount(&counts, &counts)?;
    /// let (send, mut recv) = (vec![7; 2 * world.size()], vec![0; 2 * world.size()]);
    /// plan.run(&send, &mut recv)?;
    /// assert_eq!(recv, send);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if another call made the plan, its last start's request is still held, or [`Comm::alltoallv`]
    /// would refuse the blocks. `Resource` if there is no memory for scratch.
    pub fn recount<'a>(
        &mut self,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        let Planned { ref comm, name, recountable, .. } = self.0;
        if !recountable {
            let why = format_args!("this plan is from {name}; only alltoallv_plan takes new counts");
            return Err(comm.error("recount", Cause::invalid(why)));
        }
        let (comm, prepared) = self.0.idle("recount")?;
        let replan = |call| Ok(comm.core().replan(prepared, &call, None)?);
        varying::<T>(send_blocks, recv_blocks).and_then(replan).map_err(|cause| comm.error("recount", cause))
    }
}

/// A [`Plan`] that works within one buffer.
#[derive(Debug)]
pub struct InPlacePlan<T> {
    planned: Planned,
    /// This rank only reads the buffer.
    read: bool,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> InPlacePlan<T> {
    pub(super) fn read_if(self, read: bool) -> Self {
        Self { read, ..self }
    }

    /// Starts it.
    ///
    /// It is used as [`Plan::start`] is.
    ///
    /// # Errors
    /// `InvalidArgument` if the last start's request is still held, or the buffer is too short. Any other error comes
    /// from [`Request::wait`].
    #[doc(alias = "MPI_Start")]
    #[inline(always)]
    pub fn start<B: MemoryMut<T>>(&mut self, data: B) -> Result<Request<B>, Failed<B>> {
        self.planned.start(Holding::in_place(data).read_if(self.read))
    }

    /// Starts it and waits.
    ///
    /// # Errors
    /// Those of [`start`](Self::start) and of [`Request::wait`].
    #[inline(always)]
    pub fn run(&mut self, data: &mut [T]) -> Result<()> {
        // SAFETY: the slice is borrowed until the call returns.
        unsafe { self.planned.run(borrowed(&[], data).swapped_if(self.read)) }
    }
}

/// A [`Plan`] of a barrier.
#[derive(Debug)]
pub struct BarrierPlan(Planned);

impl BarrierPlan {
    /// Starts it.
    ///
    /// # Errors
    /// `InvalidArgument` if the last start's request is still held. Any other error comes from [`Request::wait`].
    #[doc(alias = "MPI_Start")]
    pub fn start(&mut self) -> Result<Request<()>> {
        Ok(self.0.start(Holding::nothing())?)
    }

    /// Starts it and waits.
    ///
    /// # Errors
    /// Those of [`start`](Self::start) and of [`Request::wait`].
    pub fn run(&mut self) -> Result<()> {
        Ok(self.start()?.wait()?)
    }
}

impl<T> From<Planned> for Plan<T> {
    fn from(planned: Planned) -> Self {
        Self(planned, PhantomData)
    }
}

impl<T> From<Planned> for InPlacePlan<T> {
    fn from(planned: Planned) -> Self {
        Self { planned, read: false, element: PhantomData }
    }
}

impl From<Planned> for BarrierPlan {
    fn from(planned: Planned) -> Self {
        Self(planned)
    }
}
