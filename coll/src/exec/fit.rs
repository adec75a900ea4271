//! How long a call's buffers must be, whether or not its schedule touches all of them.
#![forbid(unsafe_code)]

use crate::call::{BlockLayout, Call, Shares};

fn extent(blocks: BlockLayout) -> usize {
    let mut next = 0usize;
    let ends = blocks.counts.iter().enumerate().map(|(peer, &count)| {
        let start = blocks.displacements.and_then(|starts| starts.get(peer));
        let start = start.map_or(next, |start| start.saturating_mul(blocks.element_bytes));
        let shape = blocks.shapes.and_then(|shapes| shapes.get(peer));
        next = start.saturating_add(shape.map_or(count.saturating_mul(blocks.element_bytes), |shape| shape.extent()));
        if count == 0 { 0 } else { next }
    });
    ends.max().unwrap_or(0)
}

/// The least (send, receive) bytes of `rank` among `ranks`.
pub(super) fn needed_bytes(call: &Call, rank: usize, ranks: usize) -> (usize, usize) {
    let all = |bytes: usize| bytes.saturating_mul(ranks);
    let on = |root: usize, bytes: usize| if rank == root { bytes } else { 0 };
    let vector = |count: usize| count.saturating_mul(call.reduction().map_or(0, |traits| traits.element_bytes));
    // In place, the input lies in the receive buffer too.
    let either = |in_place: bool, send: usize, recv: usize| if in_place { (0, send.max(recv)) } else { (send, recv) };
    match *call {
        // The block of a missing neighbour need not exist.
        Call::Barrier | Call::NeighborAlltoallv { .. } => (0, 0),
        Call::Alltoall { block_bytes, in_place } => either(in_place, all(block_bytes), all(block_bytes)),
        Call::Alltoallv { send, recv, .. } => (extent(send), extent(recv)),
        Call::AlltoallvInPlace { blocks } => (0, extent(blocks)),
        Call::ReduceScatter { shares: Shares::Equal(count), in_place, .. } => {
            either(in_place, all(vector(count)), vector(count))
        }
        Call::ReduceScatter { shares: Shares::Uneven(counts), in_place, .. } => {
            let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
            either(in_place, vector(total), vector(counts.get(rank).copied().unwrap_or(0)))
        }
        Call::Allreduce { count, in_place, .. } | Call::Scan { count, in_place, .. } => {
            either(in_place, vector(count), vector(count))
        }
        Call::Reduce { count, root, in_place, .. } => {
            either(in_place && rank == root, vector(count), on(root, vector(count)))
        }
        Call::Broadcast { bytes, .. } => (0, bytes),
        Call::Gather { block_bytes, root, in_place } => {
            either(in_place && rank == root, block_bytes, on(root, all(block_bytes)))
        }
        Call::Gatherv { bytes, recv, root, in_place } => {
            either(in_place && rank == root, bytes, on(root, recv.map_or(0, extent)))
        }
        Call::Scatter { block_bytes, root, in_place } => {
            (on(root, all(block_bytes)), if in_place && rank == root { 0 } else { block_bytes })
        }
        Call::Scatterv { bytes, send, root, in_place } => {
            (on(root, send.map_or(0, extent)), if in_place && rank == root { 0 } else { bytes })
        }
        Call::Allgather { block_bytes, in_place } => either(in_place, block_bytes, all(block_bytes)),
        Call::Allgatherv { recv, in_place } => {
            let own = recv.counts.get(rank).map_or(0, |count| count.saturating_mul(recv.element_bytes));
            either(in_place, own, extent(recv))
        }
    }
}
