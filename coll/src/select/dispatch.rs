//! Leads from each collective to its algorithms.

use super::Collective;
use crate::algorithm::{Algorithm, Context, Planned, Selector};
use crate::algorithms::rooted::Rooted::{Gather, Scatter};
use crate::algorithms::rooted::RootedCall;
use crate::algorithms::{
    allgather, allreduce, alltoall, alltoallv, alltoallv_inplace, barrier, broadcast, neighbors, reduce,
    reduce_scatter, rooted, scan,
};
use crate::call::Call;

fn names<A>(all: &[Algorithm<A>]) -> Vec<&'static str> {
    all.iter().map(|one| one.name).collect()
}

impl Collective {
    /// The names of its algorithms, in the order of their numbers.
    pub fn algorithms(self) -> Vec<&'static str> {
        match self {
            Self::Barrier => names(barrier::ALGORITHMS),
            Self::Alltoall => names(alltoall::ALGORITHMS),
            Self::Alltoallv => names(alltoallv::ALGORITHMS),
            Self::AlltoallvInPlace => names(alltoallv_inplace::ALGORITHMS),
            Self::ReduceScatter => names(reduce_scatter::ALGORITHMS),
            Self::Allreduce => names(allreduce::ALGORITHMS),
            Self::Reduce => names(reduce::ALGORITHMS),
            Self::Scan => names(scan::ALGORITHMS),
            Self::Broadcast => names(broadcast::ALGORITHMS),
            Self::Gather | Self::Scatter => names(rooted::EQUAL),
            Self::Gatherv | Self::Scatterv => names(rooted::VARYING),
            Self::Allgather | Self::Allgatherv => names(allgather::ALGORITHMS),
            Self::NeighborAlltoallv => names(neighbors::ALGORITHMS),
        }
    }
}

pub(super) fn dispatch(call: &Call, cx: &Context, selector: &mut Selector) -> Planned {
    match *call {
        Call::Barrier => selector.run(barrier::ALGORITHMS, cx, &()),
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
        Call::NeighborAlltoallv { ref neighbors, ref send, ref recv, in_place } => {
            neighbors::plan(cx, neighbors, [send, recv], in_place, selector)
        }
        Call::Allgatherv { ref recv, in_place } => allgather::plan_varying(cx, recv, in_place, selector),
    }
}
