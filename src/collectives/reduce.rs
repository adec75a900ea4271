//! Reduce, which leaves its result on a root.

use bytemuck::Pod;
use selvedge_coll::call::Call;
use selvedge_coll::reduction::Reduction;

use super::styles::{Checked, Holding, lone, same_len};
use crate::error::Cause;
use crate::{Comm, Failed, InPlacePlan, Memory, MemoryMut, Op, Plan, Request, Result};

fn onto(
    count: Result<usize, Cause>,
    op: &Reduction,
    root: usize,
    in_place: bool,
) -> (Checked<'static>, Option<&Reduction>) {
    (count.map(|count| Call::Reduce { count, root, reduction: op.traits(), in_place }), Some(op))
}

impl Comm {
    fn reduced_len(&self, lens: (usize, usize), root: usize) -> Result<usize, Cause> {
        if self.rank() == root { same_len(lens) } else { Ok(lens.0) }
    }

    /// Reduces all ranks' `send` element by element into the `recv` of `root`. Other ranks' `recv` is not used, and may
    /// be empty.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut total = [0, 0];
    /// world.reduce(&[1, 10], &mut total, selvedge::Sum, 0)?;
    /// if world.rank() == 0 {
    ///     assert_eq!(total, [world.size(), 10 * world.size()]);
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`, or the root's buffers differ in length. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Pod>(&self, send: &[T], recv: &mut [T], op: impl Op<T>, root: usize) -> Result<()> {
        self.blocking(
            "reduce",
            onto(self.reduced_len((send.len(), recv.len()), root), &op.reduction(), root, false),
            send,
            recv,
        )
    }

    /// Starts a [`reduce`](Self::reduce).
    #[doc(alias = "MPI_Ireduce")]
    pub fn ireduce<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        op: impl Op<T>,
        root: usize,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        self.nonblocking(
            "ireduce",
            onto(self.reduced_len(holding.lens::<T>(), root), &op.reduction(), root, false),
            holding,
        )
    }

    /// Plans a [`reduce`](Self::reduce) of `len` elements.
    #[doc(alias = "MPI_Reduce_init")]
    pub fn reduce_plan<T: Pod>(&self, len: usize, op: impl Op<T>, root: usize) -> Result<Plan<T>> {
        self.planned("reduce_plan", onto(Ok(len), &op.reduction(), root, false))
    }

    /// A [`reduce`](Self::reduce) whose result replaces the root's `data`. Other ranks' is left as it is.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Reduce", "MPI_IN_PLACE"))]
    pub fn reduce_in_place<T: Pod>(&self, data: &mut [T], op: impl Op<T>, root: usize) -> Result<()> {
        let (len, (send, recv)) = (data.len(), lone(data, self.rank() != root));
        self.blocking("reduce_in_place", onto(Ok(len), &op.reduction(), root, true), send, recv)
    }

    /// Starts a [`reduce_in_place`](Self::reduce_in_place).
    #[doc(alias = "MPI_Ireduce")]
    pub fn ireduce_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        op: impl Op<T>,
        root: usize,
    ) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking(
            "ireduce_in_place",
            onto(Ok(holding.lens::<T>().1), &op.reduction(), root, true),
            holding.read_if(self.rank() != root),
        )
    }

    /// Plans a [`reduce_in_place`](Self::reduce_in_place) of `len` elements.
    #[doc(alias = "MPI_Reduce_init")]
    pub fn reduce_in_place_plan<T: Pod>(&self, len: usize, op: impl Op<T>, root: usize) -> Result<InPlacePlan<T>> {
        self.planned::<InPlacePlan<T>>("reduce_in_place_plan", onto(Ok(len), &op.reduction(), root, true))
            .map(|plan| plan.read_if(self.rank() != root))
    }
}
