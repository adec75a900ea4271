//! Persistent collectives: planned once, started many times, on any buffers.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use selvedge_coll::exec::{Buffers, ExecError, Prepared};

use super::alltoall::varying;
use super::styles::{Holding, borrowed};
use crate::error::Cause;
use crate::memory::sealed::Held;
use crate::request::Schedule;
use crate::{Blocks, Comm, Failed, Memory, MemoryMut, Request, Result};

/// A plan with its types erased.
pub(crate) struct Planned {
    comm: Comm,
    name: &'static str,
    /// A request in flight has a second handle.
    prepared: Arc<Prepared>,
    starts: u64,
    /// Whether it takes new counts.
    recountable: bool,
}

impl Planned {
    pub(super) fn new(comm: &Comm, name: &'static str, prepared: Prepared) -> Self {
        Self { comm: comm.clone(), name, prepared: Arc::new(prepared), starts: 0, recountable: false }
    }

    #[inline(always)]
    fn idle(prepared: &mut Arc<Prepared>) -> Result<&mut Prepared, Cause> {
        Arc::get_mut(prepared).ok_or_else(|| ExecError::StillRunning.into())
    }

    /// Counts a start, even one that is refused, or this rank's next would meet its peers' present one.
    #[inline(always)]
    fn next_start<'a>(prepared: &'a mut Arc<Prepared>, starts: &mut u64) -> Result<&'a mut Prepared, Cause> {
        *starts += 1;
        let prepared = Self::idle(prepared)?;
        prepared.renumber(*starts);
        Ok(prepared)
    }

    /// # Safety
    /// The buffers are borrowed until this returns.
    #[inline(always)]
    unsafe fn run(&mut self, buffers: Buffers) -> Result<()> {
        let outcome = Self::next_start(&mut self.prepared, &mut self.starts).and_then(|prepared| {
            // SAFETY: the caller's promise.
            Ok(unsafe { prepared.run(&mut self.comm.worker().lock(), buffers) }?)
        });
        outcome.map_err(|cause| self.comm.error(self.name, cause))
    }

    #[inline(always)]
    fn start<B: Held>(&mut self, Holding { held, buffers }: Holding<B>) -> Result<Request<B>, Failed<B>> {
        // SAFETY: the request holds the memory until the operation is done, and a handle that keeps the plan from use.
        let start = |prepared: &mut Prepared| Ok(unsafe { prepared.start(&mut self.comm.worker().lock(), buffers) }?);
        match Self::next_start(&mut self.prepared, &mut self.starts).and_then(start) {
            Ok(id) => Ok(Request::new(&self.comm, self.name, Some(id), Schedule::Planned(self.prepared.clone()), held)),
            Err(cause) => Err(Failed { error: self.comm.error(self.name, cause), buffers: held }),
        }
    }
}

impl fmt::Debug for Planned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A persistent collective from one buffer of `T` to another. It holds its schedule and scratch, and nothing
/// allocates from a start to the end of its wait.
///
/// Making a plan is a collective call. After that, ranks may start their plans in different orders. Buffers may
/// change from start to start, and may be longer than the plan needs.
#[derive(Debug)]
pub struct Plan<T>(Planned, PhantomData<fn(T) -> T>);

impl<T: Pod> Plan<T> {
    pub(super) fn recountable(self) -> Self {
        Self(Planned { recountable: true, ..self.0 }, PhantomData)
    }

    /// Starts it. An error if the last start has not been waited for, or a buffer is too short.
    #[inline(always)]
    pub fn start<S: Memory<T>, R: MemoryMut<T>>(
        &mut self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        self.0.start(Holding::both(send, recv))
    }

    /// Starts it and waits.
    #[inline(always)]
    pub fn run(&mut self, send: &[T], recv: &mut [T]) -> Result<()> {
        // SAFETY: both slices are borrowed until the call returns.
        unsafe { self.0.run(borrowed(send, recv)) }
    }

    /// Gives a plan made by [`Comm::alltoallv_plan`] new blocks, which hold from its next start.
    ///
    /// It sends nothing, and only a rank whose blocks change need call it. Unless their bound or their kind changes, it
    /// neither allocates nor registers. If the blocks are refused, the plan cannot start until it has others.
    pub fn recount<'a>(
        &mut self,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        let Planned { comm, name, prepared, recountable, .. } = &mut self.0;
        let replan = || {
            if !*recountable {
                return Err(Cause::invalid(format_args!(
                    "this plan is from {name}; only alltoallv_plan takes new counts"
                )));
            }
            Ok(comm.core().replan(Planned::idle(prepared)?, &varying::<T>(send_blocks, recv_blocks)?, None)?)
        };
        replan().map_err(|cause| comm.error("recount", cause))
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

    /// Starts it. An error if the last start has not been waited for, or the buffer is too short.
    #[inline(always)]
    pub fn start<B: MemoryMut<T>>(&mut self, data: B) -> Result<Request<B>, Failed<B>> {
        self.planned.start(Holding::in_place(data).read_if(self.read))
    }

    /// Starts it and waits.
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
    /// Starts it. An error if the last start has not been waited for.
    pub fn start(&mut self) -> Result<Request<()>> {
        Ok(self.0.start(Holding::nothing())?)
    }

    /// Starts it and waits.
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
