//! Shuffles: the alltoallvs in which a rank knows only what it sends.

use std::fmt;
use std::future::Future;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytemuck::Pod;
use selvedge_coll::exec::{Buffers, ExecError, MultiphaseCounter, PreparedMultiphase};
use selvedge_coll::multiphase::{Counted, InPlace, Next};
use selvedge_coll::select::PlanError;
use selvedge_fabric::{RequestId, Worker};

use super::plan::LatestStart;
use super::styles::{Holding, borrowed};
use crate::error::Cause;
use crate::memory::sealed::{Held, Token};
use crate::request::{Outcome, Schedule};
use crate::waiting::sealed::Tracked;
use crate::{Comm, Failed, Memory, MemoryMut, Request, Result, Routes};

/// What a rank sends.
#[derive(Clone, Copy)]
struct Rows<'a> {
    counts: &'a [usize],
    width: usize,
}

impl Rows<'_> {
    fn row_bytes<T>(self) -> Result<usize, PlanError> {
        match self.width.checked_mul(size_of::<T>()) {
            Some(0) => Err(PlanError::Invalid("the width is 0; give rows at least one element")),
            bytes => bytes.ok_or(PlanError::Overflow),
        }
    }
}

impl Comm {
    /// Without a `capacity_bytes`, it pauses once it knows what the receive buffer must hold.
    fn counted<T>(
        &self,
        rows: Rows,
        send_bytes: usize,
        capacity_bytes: Option<usize>,
    ) -> Result<PreparedMultiphase, Cause> {
        let per_rank = rows.counts.len().div_ceil(self.size()).max(1);
        Ok(MultiphaseCounter::once(self.core()).prepare(self.core(), |member, builder| {
            let row_bytes = rows.row_bytes::<T>()?;
            Ok(Counted::new(member, rows.counts, per_rank, row_bytes, send_bytes, capacity_bytes, builder)?)
        })?)
    }

    /// `len_bytes` are the caller's buffer, of which the exchange may use `capacity_bytes`.
    fn paged<T>(
        &self,
        counter: &mut MultiphaseCounter,
        rows: Rows,
        (len_bytes, capacity_bytes): (usize, usize),
        budget_bytes: usize,
    ) -> Result<PreparedMultiphase, Cause> {
        Ok(counter.prepare(self.core(), |member, builder| {
            if len_bytes < capacity_bytes {
                return Err(ExecError::TooShort { side: "receive", len_bytes, needed_bytes: capacity_bytes });
            }
            Ok(InPlace::new(member, rows.counts, rows.row_bytes::<T>()?, capacity_bytes, budget_bytes, builder)?)
        })?)
    }

    fn paged_once<T>(&self, rows: Rows, len_bytes: usize, budget_bytes: usize) -> Result<PreparedMultiphase, Cause> {
        self.paged::<T>(&mut MultiphaseCounter::once(self.core()), rows, (len_bytes, len_bytes), budget_bytes)
    }

    /// Runs `prepared` until it pauses or is done.
    fn run_phases<T: Pod>(&self, prepared: &mut PreparedMultiphase, send: &[T], recv: &mut [T]) -> Result<Next, Cause> {
        // SAFETY: both slices are borrowed until the call returns, and the operation is waited for here.
        let id = unsafe { prepared.start(self.worker(), borrowed(send, recv)) };
        self.worker().lock().wait(id)?;
        Ok(prepared.outcome()?)
    }

    fn routes(&self, prepared: &mut PreparedMultiphase, rows: Rows) -> Routes {
        Routes::new(self.size(), rows.counts, prepared.received_counts(), rows.width)
    }

    fn shuffle_blocking<T: Pod>(
        &self,
        name: &'static str,
        (prepared, rows): (Result<PreparedMultiphase, Cause>, Rows),
        send: &[T],
        recv: &mut [T],
    ) -> Result<Routes> {
        let mut prepared = prepared.map_err(|cause| self.collective_error(name, cause))?;
        self.run_phases(&mut prepared, send, recv).map_err(|cause| self.error(name, cause))?;
        Ok(self.routes(&mut prepared, rows))
    }

    fn shuffle_nonblocking<B: Held>(
        &self,
        name: &'static str,
        (prepared, rows): (Result<PreparedMultiphase, Cause>, Rows),
        Holding { held, buffers }: Holding<B>,
    ) -> Result<Shuffling<B>, Failed<B>> {
        match prepared {
            Ok(mut prepared) => {
                // SAFETY: the request holds the memory and the collective until the operation is done.
                let id = unsafe { prepared.start(self.worker(), buffers) };
                let request = Request::new(self, name, Some(id), Schedule::Multiphase(prepared), held);
                Ok(Shuffling { request, name, counts: rows.counts.to_vec(), width: rows.width })
            }
            Err(cause) => Err(Failed { error: self.collective_error(name, cause), buffers: held }),
        }
    }

    /// An [`alltoallv`](Self::alltoallv) that needs only the send counts, into a new `Vec`.
    ///
    /// `send` is rows of `width` elements, packed from its front. `counts` says how many rows go to each rank, in rank
    /// order. It may hold several counts for each rank, as many on all ranks, such as one for each of a rank's experts.
    /// The result is packed in the same way, by source.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let counts = vec![2; world.size()];
    /// let mut points = vec![0.5f32; 3 * 2 * world.size()];
    /// let (mut theirs, routes) = world.shuffle(&points, &counts, 3)?;
    /// theirs.iter_mut().for_each(|x| *x *= 2.0);
    /// world.unshuffle(&theirs, &routes, 3, &mut points)?;
    /// assert!(points.iter().all(|&x| x == 1.0));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `NoRoom` on all ranks if one has no room for its result: no row has moved, and the job goes on. `InvalidArgument`
    /// if the counts do not fit `send` or the widths differ. Also [those of any collective](Comm#errors-of-collectives).
    pub fn shuffle<T: Pod>(&self, send: &[T], counts: &[usize], width: usize) -> Result<(Vec<T>, Routes)> {
        let rows = Rows { counts, width };
        let prepared = self.counted::<T>(rows, size_of_val(send), None);
        let (mut prepared, mut recv) = (prepared.map_err(|cause| self.collective_error("shuffle", cause))?, Vec::new());
        while let Next::Pause { needed_bytes } =
            self.run_phases(&mut prepared, send, &mut recv).map_err(|cause| self.error("shuffle", cause))?
        {
            // Going on without the memory is how the other ranks hear of it.
            recv = bytemuck::allocation::try_zeroed_vec(needed_bytes / size_of::<T>()).unwrap_or_default();
        }
        Ok((recv, self.routes(&mut prepared, rows)))
    }

    /// A [`shuffle`](Self::shuffle) into the front of `recv`.
    pub fn shuffle_into<T: Pod>(&self, send: &[T], counts: &[usize], width: usize, recv: &mut [T]) -> Result<Routes> {
        let rows = Rows { counts, width };
        let prepared = self.counted::<T>(rows, size_of_val(send), Some(size_of_val(recv)));
        self.shuffle_blocking("shuffle_into", (prepared, rows), send, recv)
    }

    /// Starts a [`shuffle_into`](Self::shuffle_into).
    pub fn ishuffle_into<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        counts: &[usize],
        width: usize,
        recv: R,
    ) -> Result<Shuffling<(S, R)>, Failed<(S, R)>> {
        let (rows, holding) = (Rows { counts, width }, Holding::both(send, recv));
        let Buffers { send, recv } = holding.buffers;
        self.shuffle_nonblocking(
            "ishuffle_into",
            (self.counted::<T>(rows, send.len(), Some(recv.len())), rows),
            holding,
        )
    }

    /// Sends a row back for each that a shuffle brought, to where that one came from. Its `width` may be another.
    pub fn unshuffle<T: Pod>(&self, send: &[T], routes: &Routes, width: usize, recv: &mut [T]) -> Result<()> {
        let call =
            super::alltoall::varying::<T>(routes.received_blocks().width(width), routes.sent_blocks().width(width));
        self.blocking("unshuffle", (call, None), send, recv)
    }

    /// A [`shuffle`](Self::shuffle), with one count for each rank, whose result replaces its input at the front of
    /// `data`. That need hold only the longer of the two, and the exchange takes at most `budget_bytes` more.
    ///
    /// 16 MiB is ample for a gibibyte on a few ranks.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// // Every rank sends 100 elements to rank 0, which needs room for them all.
    /// let mut counts = vec![0; world.size()];
    /// counts[0] = 100;
    /// let mut data = vec![1u64; if world.rank() == 0 { 100 * world.size() } else { 100 }];
    /// let routes = world.shuffle_in_place(&mut data, &counts, 1, 1 << 20)?;
    /// data.truncate(routes.received_len());
    /// assert_eq!(data.is_empty(), world.rank() != 0);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `NoRoom` on all ranks, with the size that is needed, if one's result does not fit or its budget is too small. No
    /// row has moved. Otherwise as for [`shuffle`](Self::shuffle).
    #[doc(alias = "alltoallv_in_place_asymmetric")]
    pub fn shuffle_in_place<T: Pod>(
        &self,
        data: &mut [T],
        counts: &[usize],
        width: usize,
        budget_bytes: usize,
    ) -> Result<Routes> {
        let rows = Rows { counts, width };
        let prepared = self.paged_once::<T>(rows, size_of_val(data), budget_bytes);
        self.shuffle_blocking("shuffle_in_place", (prepared, rows), &[], data)
    }

    /// Starts a [`shuffle_in_place`](Self::shuffle_in_place).
    pub fn ishuffle_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        counts: &[usize],
        width: usize,
        budget_bytes: usize,
    ) -> Result<Shuffling<B>, Failed<B>> {
        let (rows, holding) = (Rows { counts, width }, Holding::in_place(data));
        let prepared = self.paged_once::<T>(rows, holding.buffers.recv.len(), budget_bytes);
        self.shuffle_nonblocking("ishuffle_in_place", (prepared, rows), holding)
    }

    /// Plans [`shuffle_in_place`](Self::shuffle_in_place)s within buffers of `len` elements.
    pub fn shuffle_in_place_plan<T: Pod>(&self, len: usize, budget_bytes: usize) -> Result<ShufflePlan<T>> {
        let (counter, capacity_bytes) = (MultiphaseCounter::planned(self.core()), len.saturating_mul(size_of::<T>()));
        let mut plan = ShufflePlan {
            comm: self.clone(),
            counter,
            capacity_bytes,
            budget_bytes,
            latest: LatestStart::default(),
            element: PhantomData,
        };
        // A shuffle that is never started leaves the plan its scratch.
        let prepared = plan.prepare(Rows { counts: &vec![0; self.size()], width: 1 }, capacity_bytes);
        prepared.map(|_| plan).map_err(|cause| self.latest_call_error(PLAN, cause))
    }
}

const PLAN: &str = "shuffle_in_place_plan";

/// A persistent [`shuffle_in_place`](Comm::shuffle_in_place), which takes its counts at each start.
///
/// It holds its scratch, registered. Unlike a [`Plan`](crate::Plan) it allocates while it runs, within its budget,
/// since its steps depend on what arrives.
pub struct ShufflePlan<T> {
    comm: Comm,
    counter: MultiphaseCounter,
    capacity_bytes: usize,
    budget_bytes: usize,
    latest: LatestStart,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> ShufflePlan<T> {
    fn prepare(&mut self, rows: Rows, len_bytes: usize) -> Result<PreparedMultiphase, Cause> {
        self.comm.paged::<T>(&mut self.counter, rows, (len_bytes, self.capacity_bytes), self.budget_bytes)
    }

    /// Starts it. An error if the last start's request is still held, or the buffer is too short.
    pub fn start<B: MemoryMut<T>>(
        &mut self,
        data: B,
        counts: &[usize],
        width: usize,
    ) -> Result<Shuffling<B>, Failed<B>> {
        if let Err(error) = self.latest.settle(&self.comm, PLAN) {
            return Err(Failed { error, buffers: data });
        }
        let (rows, holding) = (Rows { counts, width }, Holding::in_place(data));
        let prepared = self.prepare(rows, holding.buffers.recv.len());
        let shuffling = self.comm.shuffle_nonblocking(PLAN, (prepared, rows), holding)?;
        self.latest.0 = shuffling.request.id();
        Ok(shuffling)
    }

    /// Starts it and waits.
    pub fn run(&mut self, data: &mut [T], counts: &[usize], width: usize) -> Result<Routes> {
        let rows = Rows { counts, width };
        self.latest.settle(&self.comm, PLAN)?;
        let prepared = self.prepare(rows, size_of_val(data));
        self.comm.shuffle_blocking(PLAN, (prepared, rows), &[], data)
    }
}

impl<T> fmt::Debug for ShufflePlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShufflePlan").field(&self.budget_bytes).finish()
    }
}

/// A shuffle in flight: a [`Request`] that also gives its [`Routes`].
#[must_use = "only waiting gives the memory back and tells of an error"]
pub struct Shuffling<B> {
    request: Request<B>,
    name: &'static str,
    counts: Vec<usize>,
    width: usize,
}

impl<B: Held> Shuffling<B> {
    /// Whether [`wait`](Self::wait) would return at once. If not, it first moves everything in flight on a little.
    pub fn test(&self) -> bool {
        self.request.test()
    }

    /// Waits until the shuffle is done, and gives the memory back, with the error if there was one.
    pub fn wait(mut self) -> Result<(B, Routes), Failed<B>> {
        let outcome = self.request.block();
        self.conclude(outcome)
    }

    fn conclude(&mut self, outcome: Outcome) -> Result<(B, Routes), Failed<B>> {
        let Schedule::Multiphase(mut prepared) = self.request.take_schedule() else {
            unreachable!("it is concluded once")
        };
        let (comm, rows) = (self.request.comm(), Rows { counts: &self.counts, width: self.width });
        let done = outcome.map_err(ExecError::from).and_then(|_| prepared.outcome());
        let routes = done.map(|_| comm.routes(&mut prepared, rows)).map_err(|error| comm.error(self.name, error));
        self.request.give_back(routes)
    }
}

impl<B: Held> Future for Shuffling<B> {
    type Output = Result<(B, Routes), Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.request.poll_outcome(context).map(|outcome| self.conclude(outcome))
    }
}

impl<B: Held> Tracked for Shuffling<B> {
    fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)> {
        self.request.operation(Token)
    }
}

impl<B: Held> fmt::Debug for Shuffling<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
