//! Scans, which reduce over the ranks up to each.

use bytemuck::Pod;
use selvedge_coll::call::Call;
use selvedge_coll::reduction::Reduction;

use super::styles::{Checked, Holding, same_len};
use crate::error::Cause;
use crate::{Comm, Failed, InPlacePlan, Memory, MemoryMut, Op, Plan, Request, Result};

fn inclusive(count: Result<usize, Cause>, op: &Reduction, in_place: bool) -> (Checked<'static>, Option<&Reduction>) {
    (count.map(|count| Call::Scan { count, reduction: op.traits(), inclusive: true, in_place }), Some(op))
}

fn exclusive(count: Result<usize, Cause>, op: &Reduction, in_place: bool) -> (Checked<'static>, Option<&Reduction>) {
    (count.map(|count| Call::Scan { count, reduction: op.traits(), inclusive: false, in_place }), Some(op))
}

impl Comm {
    /// Reduces the `send` of ranks 0 to this one, element by element, into `recv`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut so_far = [0];
    /// world.scan(&[10], &mut so_far, selvedge::Sum)?;
    /// assert_eq!(so_far, [10 * (world.rank() + 1)]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the buffers differ in length, or `op` is [`Average`](crate::Average). Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Scan")]
    pub fn scan<T: Pod>(&self, send: &[T], recv: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking("scan", inclusive(same_len((send.len(), recv.len())), &op.reduction(), false), send, recv)
    }

    /// Starts a [`scan`](Self::scan).
    #[doc(alias = "MPI_Iscan")]
    pub fn iscan<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        op: impl Op<T>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        self.nonblocking("iscan", inclusive(same_len(holding.lens::<T>()), &op.reduction(), false), holding)
    }

    /// Plans a [`scan`](Self::scan) of `len` elements.
    #[doc(alias = "MPI_Scan_init")]
    pub fn scan_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("scan_plan", inclusive(Ok(len), &op.reduction(), false))
    }

    /// A [`scan`](Self::scan) whose result replaces `data`.
    #[doc(alias("MPI_Scan", "MPI_IN_PLACE"))]
    pub fn scan_in_place<T: Pod>(&self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking("scan_in_place", inclusive(Ok(data.len()), &op.reduction(), true), &[], data)
    }

    /// Starts a [`scan_in_place`](Self::scan_in_place).
    #[doc(alias = "MPI_Iscan")]
    pub fn iscan_in_place<T: Pod, B: MemoryMut<T>>(&self, data: B, op: impl Op<T>) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking("iscan_in_place", inclusive(Ok(holding.lens::<T>().1), &op.reduction(), true), holding)
    }

    /// Plans a [`scan_in_place`](Self::scan_in_place) of `len` elements.
    #[doc(alias = "MPI_Scan_init")]
    pub fn scan_in_place_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("scan_in_place_plan", inclusive(Ok(len), &op.reduction(), true))
    }

    /// A [`scan`](Self::scan) that leaves this rank's own `send` out. Rank 0's `recv` is left as it is.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// // Where this rank's 10 records start in a file that all ranks write.
    /// let mut offset = [0];
    /// world.exclusive_scan(&[10], &mut offset, selvedge::Sum)?;
    /// assert_eq!(offset, [10 * world.rank()]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`scan`](Self::scan).
    #[doc(alias = "MPI_Exscan")]
    pub fn exclusive_scan<T: Pod>(&self, send: &[T], recv: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking(
            "exclusive_scan",
            exclusive(same_len((send.len(), recv.len())), &op.reduction(), false),
            send,
            recv,
        )
    }

    /// Starts an [`exclusive_scan`](Self::exclusive_scan).
    #[doc(alias = "MPI_Iexscan")]
    pub fn iexclusive_scan<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        op: impl Op<T>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        self.nonblocking("iexclusive_scan", exclusive(same_len(holding.lens::<T>()), &op.reduction(), false), holding)
    }

    /// Plans an [`exclusive_scan`](Self::exclusive_scan) of `len` elements.
    #[doc(alias = "MPI_Exscan_init")]
    pub fn exclusive_scan_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("exclusive_scan_plan", exclusive(Ok(len), &op.reduction(), false))
    }

    /// An [`exclusive_scan`](Self::exclusive_scan) whose result replaces `data`, except on rank 0.
    #[doc(alias("MPI_Exscan", "MPI_IN_PLACE"))]
    pub fn exclusive_scan_in_place<T: Pod>(&self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking("exclusive_scan_in_place", exclusive(Ok(data.len()), &op.reduction(), true), &[], data)
    }

    /// Starts an [`exclusive_scan_in_place`](Self::exclusive_scan_in_place).
    #[doc(alias = "MPI_Iexscan")]
    pub fn iexclusive_scan_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        op: impl Op<T>,
    ) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking(
            "iexclusive_scan_in_place",
            exclusive(Ok(holding.lens::<T>().1), &op.reduction(), true),
            holding,
        )
    }

    /// Plans an [`exclusive_scan_in_place`](Self::exclusive_scan_in_place) of `len` elements.
    #[doc(alias = "MPI_Exscan_init")]
    pub fn exclusive_scan_in_place_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("exclusive_scan_in_place_plan", exclusive(Ok(len), &op.reduction(), true))
    }
}
