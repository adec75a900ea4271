//! The reduce-scatter whose shares are all equally long.

use bytemuck::Pod;
use selvedge_coll::call::{Call, Shares};
use selvedge_coll::reduction::Reduction;

use super::styles::{Checked, Holding};
use crate::error::Cause;
use crate::{Comm, Failed, InPlacePlan, Memory, MemoryMut, Op, Plan, Request, Result};

fn equal(block: Result<usize, Cause>, op: &Reduction, in_place: bool) -> (Checked<'static>, Option<&Reduction>) {
    (
        block.map(|block| Call::ReduceScatter { shares: Shares::Equal(block), reduction: op.traits(), in_place }),
        Some(op),
    )
}

impl Comm {
    /// A [`reduce_scatter`](Self::reduce_scatter) in which every rank's share is as long as `recv`.
    pub fn reduce_scatter_block<T: Pod>(&self, send: &[T], recv: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking(
            "reduce_scatter_block",
            equal(self.block_in_whole((recv.len(), send.len())), &op.reduction(), false),
            send,
            recv,
        )
    }

    /// Starts a [`reduce_scatter_block`](Self::reduce_scatter_block).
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
    pub fn reduce_scatter_block_plan<T: Pod>(&self, block: usize, op: impl Op<T>) -> Result<Plan<T>> {
        self.planned("reduce_scatter_block_plan", equal(Ok(block), &op.reduction(), false))
    }

    /// A [`reduce_scatter_block`](Self::reduce_scatter_block) that leaves this rank's share at the front of `data`, and
    /// anything in the rest.
    pub fn reduce_scatter_block_in_place<T: Pod>(&self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        self.blocking(
            "reduce_scatter_block_in_place",
            equal(self.block_of(data.len()), &op.reduction(), true),
            &[],
            data,
        )
    }

    /// Starts a [`reduce_scatter_block_in_place`](Self::reduce_scatter_block_in_place).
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
    pub fn reduce_scatter_block_in_place_plan<T: Pod>(&self, block: usize, op: impl Op<T>) -> Result<InPlacePlan<T>> {
        self.planned("reduce_scatter_block_in_place_plan", equal(Ok(block), &op.reduction(), true))
    }
}
