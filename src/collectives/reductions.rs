//! Reduce-scatter and allreduce.

use bytemuck::Pod;
use selvedge_coll::call::{Call, Shares};
use selvedge_coll::reduction::Reduction;

use super::styles::{Checked, Holding, same_len};
use crate::error::Cause;
use crate::{Comm, Failed, InPlacePlan, Memory, MemoryMut, Op, Plan, Request, Result};

#[inline]
fn scatter<'a, 'r>(counts: &'a [usize], op: &'r Reduction, in_place: bool) -> (Checked<'a>, Option<&'r Reduction>) {
    (Ok(Call::ReduceScatter { shares: Shares::Uneven(counts), reduction: op.traits(), in_place }), Some(op))
}

#[inline]
fn all(count: Result<usize, Cause>, op: &Reduction, in_place: bool) -> (Checked<'static>, Option<&Reduction>) {
    (count.map(|count| Call::Allreduce { count, reduction: op.traits(), in_place }), Some(op))
}

impl Comm {
    /// Reduces all ranks' `send` element by element, and leaves rank `i` the next `counts[i]` elements of the result,
    /// at the front of its `recv`. All ranks give the same counts. The same job always gives the same bits.
    #[inline]
    pub fn reduce_scatter<T: Pod>(&self, send: &[T], recv: &mut [T], counts: &[usize], op: impl Op<T>) -> Result<()> {
        self.blocking("reduce_scatter", scatter(counts, &op.reduction(), false), send, recv)
    }

    /// Starts a [`reduce_scatter`](Self::reduce_scatter).
    pub fn ireduce_scatter<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        counts: &[usize],
        op: impl Op<T>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        self.nonblocking("ireduce_scatter", scatter(counts, &op.reduction(), false), Holding::both(send, recv))
    }

    /// Plans a [`reduce_scatter`](Self::reduce_scatter).
    pub fn reduce_scatter_plan<T: Pod>(&self, counts: &[usize], op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("reduce_scatter_plan", scatter(counts, &op.reduction(), false))
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) that leaves this rank's share at the front of `data`, and anything
    /// in the rest of the vector.
    pub fn reduce_scatter_in_place<T: Pod>(&self, data: &mut [T], counts: &[usize], op: impl Op<T>) -> Result<()> {
        self.blocking("reduce_scatter_in_place", scatter(counts, &op.reduction(), true), &[], data)
    }

    /// Starts a [`reduce_scatter_in_place`](Self::reduce_scatter_in_place).
    pub fn ireduce_scatter_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        counts: &[usize],
        op: impl Op<T>,
    ) -> Result<Request<B>, Failed<B>> {
        self.nonblocking("ireduce_scatter_in_place", scatter(counts, &op.reduction(), true), Holding::in_place(data))
    }

    /// Plans a [`reduce_scatter_in_place`](Self::reduce_scatter_in_place).
    pub fn reduce_scatter_in_place_plan<T: Pod>(&self, counts: &[usize], op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("reduce_scatter_in_place_plan", scatter(counts, &op.reduction(), true))
    }

    /// Reduces all ranks' `send` element by element into every rank's `recv`, with the same bits on each.
    #[inline]
    pub fn allreduce<T: Pod>(&self, send: &[T], recv: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking("allreduce", all(same_len((send.len(), recv.len())), &op.reduction(), false), send, recv)
    }

    /// Starts an [`allreduce`](Self::allreduce).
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
    pub fn allreduce_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("allreduce_plan", all(Ok(len), &op.reduction(), false))
    }

    /// An [`allreduce`](Self::allreduce) whose result replaces `data`.
    pub fn allreduce_in_place<T: Pod>(&self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking("allreduce_in_place", all(Ok(data.len()), &op.reduction(), true), &[], data)
    }

    /// Starts an [`allreduce_in_place`](Self::allreduce_in_place).
    pub fn iallreduce_in_place<T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        op: impl Op<T>,
    ) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking("iallreduce_in_place", all(Ok(holding.lens::<T>().1), &op.reduction(), true), holding)
    }

    /// Plans an [`allreduce_in_place`](Self::allreduce_in_place) of `len` elements.
    pub fn allreduce_in_place_plan<T: Pod>(&self, len: usize, op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("allreduce_in_place_plan", all(Ok(len), &op.reduction(), true))
    }
}
