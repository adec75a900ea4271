//! Allreduce, which leaves its result on every rank.

use bytemuck::Pod;
use selvedge_coll::call::Call;
use selvedge_coll::reduction::Reduction;

use super::styles::{Checked, Holding, same_len};
use crate::error::Cause;
use crate::{Comm, Failed, InPlacePlan, Memory, MemoryMut, Op, Plan, Request, Result};

#[inline]
fn all(count: Result<usize, Cause>, op: &Reduction, in_place: bool) -> (Checked<'static>, Option<&Reduction>) {
    (count.map(|count| Call::Allreduce { count, reduction: op.traits(), in_place }), Some(op))
}

impl Comm {
    /// Reduces all ranks' `send` element by element into every rank's `recv`, with the same bits on each.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut highest = [0];
    /// world.allreduce(&[world.rank()], &mut highest, selvedge::Max)?;
    /// assert_eq!(highest, [world.size() - 1]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the buffers differ in length. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Allreduce")]
    #[inline]
    pub fn allreduce<T: Pod>(&self, send: &[T], recv: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking("allreduce", all(same_len((send.len(), recv.len())), &op.reduction(), false), send, recv)
    }

    /// Starts an [`allreduce`](Self::allreduce).
    #[doc(alias = "MPI_Iallreduce")]
    pub fn iallreduce<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        op: impl Op<T>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        self.nonblocking("iallreduce", all(same_len(holding.lens::<T>()), &op.reduction(), false), holding)
    }

    /// Plans an [`allreduce`](Self::allreduce) of `len` elements.
    #[doc(alias = "MPI_Allreduce_init")]
    pub fn allreduce_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("allreduce_plan", all(Ok(len), &op.reduction(), false))
    }

    /// An [`allreduce`](Self::allreduce) whose result replaces `data`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut totals = [1, 10];
    /// world.allreduce_in_place(&mut totals, selvedge::Sum)?;
    /// assert_eq!(totals, [world.size(), 10 * world.size()]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Allreduce", "MPI_IN_PLACE"))]
    pub fn allreduce_in_place<T: Pod>(&self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking("allreduce_in_place", all(Ok(data.len()), &op.reduction(), true), &[], data)
    }

    /// Starts an [`allreduce_in_place`](Self::allreduce_in_place).
    #[doc(alias = "MPI_Iallreduce")]
    pub fn iallreduce_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        op: impl Op<T>,
    ) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking("iallreduce_in_place", all(Ok(holding.lens::<T>().1), &op.reduction(), true), holding)
    }

    /// Plans an [`allreduce_in_place`](Self::allreduce_in_place) of `len` elements.
    #[doc(alias = "MPI_Allreduce_init")]
    pub fn allreduce_in_place_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("allreduce_in_place_plan", all(Ok(len), &op.reduction(), true))
    }
}
