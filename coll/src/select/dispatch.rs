//! Leads from each collective to its family of algorithms.

use super::method::names;
use super::{AlgorithmId, Collective, Context, PlanError, Selector};
use crate::algorithms::rooted::Rooted::{Gather, Scatter};
use crate::algorithms::rooted::RootedCall;
use crate::algorithms::{
    allgather, allreduce, alltoall, alltoallv, alltoallv_inplace, barrier, broadcast, reduce, reduce_scatter, rooted,
    scan,
};
use crate::call::Call;

impl Collective {
    /// The names of its algorithms, in the order of their numbers.
    pub fn algorithms(self) -> Vec<&'static str> {
        match self {
            Self::Barrier => names::<barrier::Barrier>(),
            Self::Alltoall => names::<alltoall::Alltoall>(),
            Self::Alltoallv => names::<alltoallv::Alltoallv>(),
            Self::AlltoallvInPlace => names::<alltoallv_inplace::AlltoallvInPlace>(),
            Self::ReduceScatter => names::<reduce_scatter::ReduceScatter>(),
            Self::Allreduce => names::<allreduce::Allreduce>(),
            Self::Reduce => names::<reduce::Reduce>(),
            Self::Scan => names::<scan::Scan>(),
            Self::Broadcast => names::<broadcast::Broadcast>(),
            Self::Gather | Self::Scatter => names::<rooted::Equal>(),
            Self::Gatherv | Self::Scatterv => names::<rooted::Varying>(),
            Self::Allgather | Self::Allgatherv => names::<allgather::Allgather>(),
        }
    }
}

pub(super) fn dispatch(call: &Call, cx: &Context, selector: &mut Selector) -> Result<AlgorithmId, PlanError> {
    match *call {
        Call::Barrier => selector.run::<barrier::Barrier>(cx, &()),
        Call::Alltoall { block_bytes, in_place } => alltoall::plan(cx, block_bytes, in_place, selector),
        Call::Alltoallv { ref send, ref recv, largest_block_bytes } => {
            alltoallv::plan(cx, send, recv, largest_block_bytes, selector)
        }
        Call::AlltoallvInPlace { ref blocks } => alltoallv_inplace::plan(cx, blocks, selector),
        Call::ReduceScatter { shares, reduction, in_place } => {
            reduce_scatter::plan(cx, shares, reduction, in_place, selector)
        }
        Call::Allreduce { count, reduction, in_place } => allreduce::plan(cx, count, reduction, in_place, selector),
        Call::Reduce { count, root, reduction, in_place } => {
            reduce::plan(cx, count, root, reduction, in_place, selector)
        }
        Call::Scan { count, reduction, inclusive, in_place } => {
            scan::plan(cx, count, reduction, inclusive, in_place, selector)
        }
        Call::Broadcast { bytes, root } => broadcast::plan(cx, bytes, root, selector),
        Call::Gather { block_bytes: bytes, root, in_place } => {
            rooted::plan_equal(cx, RootedCall { direction: Gather, bytes, root, in_place }, selector)
        }
        Call::Scatter { block_bytes: bytes, root, in_place } => {
            rooted::plan_equal(cx, RootedCall { direction: Scatter, bytes, root, in_place }, selector)
        }
        Call::Gatherv { bytes, ref recv, root, in_place } => {
            rooted::plan_varying(cx, RootedCall { direction: Gather, bytes, root, in_place }, recv.as_ref(), selector)
        }
        Call::Scatterv { bytes, ref send, root, in_place } => {
            rooted::plan_varying(cx, RootedCall { direction: Scatter, bytes, root, in_place }, send.as_ref(), selector)
        }
        Call::Allgather { block_bytes, in_place } => allgather::plan_equal(cx, block_bytes, in_place, selector),
        Call::Allgatherv { ref recv, in_place } => allgather::plan_varying(cx, recv, in_place, selector),
    }
}
