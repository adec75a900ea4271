//! Reduce-scatter, which leaves each rank a share of its result.

use bytemuck::Pod;
use selvedge_coll::call::{Call, Shares};
use selvedge_coll::reduction::Reduction;

use super::styles::{Checked, Holding};
use crate::error::Cause;
use crate::{Comm, Failed, InPlacePlan, Memory, MemoryMut, Op, Plan, Request, Result};

#[inline]
fn uneven<'a, 'r>(counts: &'a [usize], op: &'r Reduction, in_place: bool) -> (Checked<'a>, Option<&'r Reduction>) {
    (Ok(Call::ReduceScatter { shares: Shares::Uneven(counts), reduction: op.traits(), in_place }), Some(op))
}

fn equal(block: Result<usize, Cause>, op: &Reduction, in_place: bool) -> (Checked<'static>, Option<&Reduction>) {
    (
        block.map(|block| Call::ReduceScatter { shares: Shares::Equal(block), reduction: op.traits(), in_place }),
        Some(op),
    )
}

impl Comm {
    /// Reduces all ranks' `send` element by element, and leaves rank `i` the next `counts[i]` elements of the result,
    /// at the front of its `recv`. All ranks give the same counts. The same job always gives the same bits.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let counts = vec![2; world.size()];
    /// let (gradients, mut share) = (vec![0.5f32; 2 * world.size()], [0.0; 2]);
    /// world.reduce_scatter(&gradients, &mut share, &counts, selvedge::Sum)?;
    /// assert_eq!(share, [0.5 * world.size() as f32; 2]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` unless there is a count for each rank, `send` holds their sum, and `recv` holds this rank's.
    /// Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Reduce_scatter")]
    #[inline]
    pub fn reduce_scatter<T: Pod>(&self, send: &[T], recv: &mut [T], counts: &[usize], op: impl Op<T>) -> Result<()> {
        self.blocking("reduce_scatter", uneven(counts, &op.reduction(), false), send, recv)
    }

    /// Starts a [`reduce_scatter`](Self::reduce_scatter).
    #[doc(alias = "MPI_Ireduce_scatter")]
    pub fn ireduce_scatter<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        counts: &[usize],
        op: impl Op<T>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        self.nonblocking("ireduce_scatter", uneven(counts, &op.reduction(), false), Holding::both(send, recv))
    }

    /// Plans a [`reduce_scatter`](Self::reduce_scatter).
    #[doc(alias = "MPI_Reduce_scatter_init")]
    pub fn reduce_scatter_plan<T: Pod>(&self, counts: &[usize], op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("reduce_scatter_plan", uneven(counts, &op.reduction(), false))
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) that leaves this rank's share at the front of `data`, and anything
    /// in the rest of the vector.
    ///
    /// # Errors
    /// `InvalidArgument` unless there is a count for each rank, and `data` holds their sum. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Reduce_scatter", "MPI_IN_PLACE"))]
    pub fn reduce_scatter_in_place<T: Pod>(&self, data: &mut [T], counts: &[usize], op: impl Op<T>) -> Result<()> {
        self.blocking("reduce_scatter_in_place", uneven(counts, &op.reduction(), true), &[], data)
    }

    /// Starts a [`reduce_scatter_in_place`](Self::reduce_scatter_in_place).
    #[doc(alias = "MPI_Ireduce_scatter")]
    pub fn ireduce_scatter_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        counts: &[usize],
        op: impl Op<T>,
    ) -> Result<Request<B>, Failed<B>> {
        self.nonblocking("ireduce_scatter_in_place", uneven(counts, &op.reduction(), true), Holding::in_place(data))
    }

    /// Plans a [`reduce_scatter_in_place`](Self::reduce_scatter_in_place).
    #[doc(alias = "MPI_Reduce_scatter_init")]
    pub fn reduce_scatter_in_place_plan<T: Pod>(&self, counts: &[usize], op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("reduce_scatter_in_place_plan", uneven(counts, &op.reduction(), true))
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) in which every rank's share is as long as `recv`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (send, mut share) = (Vec::from_iter(0..world.size()), [0]);
    /// world.reduce_scatter_block(&send, &mut share, selvedge::Sum)?;
    /// assert_eq!(share, [world.rank() * world.size()]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` unless `send` is exactly as long as one `recv` for each rank. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Reduce_scatter_block")]
    pub fn reduce_scatter_block<T: Pod>(&self, send: &[T], recv: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking(
            "reduce_scatter_block",
            equal(self.block_in_whole((recv.len(), send.len())), &op.reduction(), false),
            send,
            recv,
        )
    }

    /// Starts a [`reduce_scatter_block`](Self::reduce_scatter_block).
    #[doc(alias = "MPI_Ireduce_scatter_block")]
    pub fn ireduce_scatter_block<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        op: impl Op<T>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        self.nonblocking(
            "ireduce_scatter_block",
            equal(self.block_in_whole((holding.lens::<T>().1, holding.lens::<T>().0)), &op.reduction(), false),
            holding,
        )
    }

    /// Plans a [`reduce_scatter_block`](Self::reduce_scatter_block) with shares of `block` elements.
    #[doc(alias = "MPI_Reduce_scatter_block_init")]
    pub fn reduce_scatter_block_plan<T: Pod>(&self, block: usize, op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("reduce_scatter_block_plan", equal(Ok(block), &op.reduction(), false))
    }

    /// A [`reduce_scatter_block`](Self::reduce_scatter_block) that leaves this rank's share at the front of `data`, and
    /// anything in the rest.
    ///
    /// # Errors
    /// `InvalidArgument` if `data` does not divide equally among the ranks. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Reduce_scatter_block", "MPI_IN_PLACE"))]
    pub fn reduce_scatter_block_in_place<T: Pod>(&self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking(
            "reduce_scatter_block_in_place",
            equal(self.block_of(data.len()), &op.reduction(), true),
            &[],
            data,
        )
    }

    /// Starts a [`reduce_scatter_block_in_place`](Self::reduce_scatter_block_in_place).
    #[doc(alias = "MPI_Ireduce_scatter_block")]
    pub fn ireduce_scatter_block_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        op: impl Op<T>,
    ) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking(
            "ireduce_scatter_block_in_place",
            equal(self.block_of(holding.lens::<T>().1), &op.reduction(), true),
            holding,
        )
    }

    /// Plans a [`reduce_scatter_block_in_place`](Self::reduce_scatter_block_in_place) with shares of `block` elements.
    #[doc(alias = "MPI_Reduce_scatter_block_init")]
    pub fn reduce_scatter_block_in_place_plan<T: Pod>(&self, block: usize, op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("reduce_scatter_block_in_place_plan", equal(Ok(block), &op.reduction(), true))
    }
}
