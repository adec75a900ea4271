//! What each collective must leave in the receive buffers, worked out from the calls alone.

use selvedge_fabric::Shape;

use super::labels::{Label, Trees};
use super::{ProofError, RankMemory};
use crate::call::{BlockLayout, Call, ReductionTraits, Shares};
use crate::schedule::{Buffer, Form};

/// The calls of all ranks.
pub(super) struct Definition<'a> {
    calls: &'a [Call<'a>],
}

/// One rank's part in a reduction.
struct ReducedPart {
    vector_count: usize,
    /// The elements that it gets, at the front of its receive buffer.
    elements: std::ops::Range<usize>,
    /// They combine the ranks below this.
    contributors: usize,
    in_place: bool,
}

impl<'a> Definition<'a> {
    pub fn new(calls: &'a [Call<'a>]) -> Self {
        Self { calls }
    }

    /// Where each rank's vector lies, if the call reduces.
    pub fn inputs(&self) -> Vec<Buffer> {
        (0..self.calls.len()).map(|rank| input(self.share(rank).is_some_and(|share| share.in_place))).collect()
    }

    /// The buffers of `rank` before the call, no longer than the call needs.
    pub fn memory(&self, rank: usize, scratch_bytes: usize) -> RankMemory<Label> {
        let mut lengths = [0; 2];
        let mut need = |buffer: Buffer, len: usize| lengths[buffer as usize] = len.max(lengths[buffer as usize]);
        if let (Some(share), Some(reduction)) = (self.share(rank), self.calls[rank].reduction()) {
            need(input(share.in_place), share.vector_count * reduction.element_bytes);
            need(Buffer::Recv, share.elements.len() * reduction.element_bytes);
        }
        for peer in 0..self.calls.len() {
            for (buffer, offsets) in [self.source(rank, peer), (Buffer::Recv, self.target(rank, peer))] {
                need(buffer, offsets.iter().max().map_or(0, |last| last + 1));
            }
        }
        let initial =
            |buffer: Buffer| (0..lengths[buffer as usize]).map(|offset| initial(rank, buffer, offset)).collect();
        RankMemory {
            send: initial(Buffer::Send),
            recv: initial(Buffer::Recv),
            scratch: vec![Label::Unset; scratch_bytes],
        }
    }

    /// Fails at the first byte that is not as defined.
    pub fn compare(&self, memories: &[RankMemory<Label>], trees: &mut Trees) -> Result<(), ProofError> {
        match self.calls[0].reduction() {
            Some(reduction) => self.compare_reduced(memories, trees, &reduction),
            None => memories.iter().enumerate().try_for_each(|(rank, memory)| self.compare_moved(rank, &memory.recv)),
        }
    }

    fn compare_moved(&self, rank: usize, found: &[Label]) -> Result<(), ProofError> {
        let mut expected: Vec<_> = (0..found.len()).map(|offset| initial(rank, Buffer::Recv, offset)).collect();
        for from in 0..self.calls.len() {
            let ((buffer, sources), targets) = (self.source(from, rank), self.target(rank, from));
            if sources.len() != targets.len() {
                return Err(ProofError::Calls { from, to: rank });
            }
            for (source, target) in sources.into_iter().zip(targets) {
                expected[target] = initial(from, buffer, source);
            }
        }
        (0..found.len()).find(|&offset| found[offset] != expected[offset]).map_or(Ok(()), |offset| {
            Err(ProofError::Result {
                rank,
                offset,
                why: format!("holds {:?}, not {:?}", found[offset], expected[offset]),
            })
        })
    }

    fn compare_reduced(
        &self,
        memories: &[RankMemory<Label>],
        trees: &mut Trees,
        reduction: &ReductionTraits,
    ) -> Result<(), ProofError> {
        let width = reduction.element_bytes;
        let mut trees_of_first = Vec::new();
        for (rank, memory) in memories.iter().enumerate() {
            let Some(ReducedPart { elements, contributors, .. }) = self.share(rank) else { continue };
            if contributors == 0 {
                self.compare_moved(rank, &memory.recv)?;
                continue;
            }
            let divisor = if reduction.average { contributors as u32 } else { 1 };
            let promised = reduction.ordered.then(|| rank_order_tree(trees, 0, contributors as u32));
            let mut known_whole = None;
            for (index, element) in elements.enumerate() {
                let offset = index * width;
                let wrong = |why| Err(ProofError::Result { rank, offset, why });
                let Some(value) = trees.value(&memory.recv[offset..offset + width], Form::Element) else {
                    return wrong(format!("starts no whole element, but holds {:?}", memory.recv[offset]));
                };
                if (value.element as usize, value.divisor) != (element, divisor) {
                    return wrong(format!("holds {value:?}, not element {element} divided by {divisor}"));
                }
                if known_whole.replace(value.tree) != Some(value.tree) {
                    let mut leaves = trees.leaves(value.tree);
                    leaves.sort_unstable();
                    if !leaves.into_iter().eq(0..contributors) {
                        return wrong(format!(
                            "reduces {}, not {contributors} ranks once each",
                            trees.describe(value.tree)
                        ));
                    }
                }
                if rank == 0 && matches!(self.calls[0], Call::Allreduce { .. }) {
                    trees_of_first.push(value.tree);
                }
                if let Some(tree) = promised.or(trees_of_first.get(index).copied()).filter(|&tree| tree != value.tree) {
                    return wrong(format!(
                        "reduces as {}, not as {}",
                        trees.describe(value.tree),
                        trees.describe(tree)
                    ));
                }
            }
        }
        Ok(())
    }

    fn share(&self, rank: usize) -> Option<ReducedPart> {
        let all = self.calls.len();
        let (vector_count, elements, contributors, in_place) = match self.calls[rank] {
            Call::ReduceScatter { shares: Shares::Equal(count), in_place, .. } => {
                (all * count, rank * count..(rank + 1) * count, all, in_place)
            }
            Call::ReduceScatter { shares: Shares::Uneven(counts), in_place, .. } => {
                let before: usize = counts[..rank].iter().sum();
                (counts.iter().sum(), before..before + counts[rank], all, in_place)
            }
            Call::Reduce { count, root, .. } if rank != root => (count, 0..0, all, false),
            Call::Allreduce { count, in_place, .. } | Call::Reduce { count, in_place, .. } => {
                (count, 0..count, all, in_place)
            }
            Call::Scan { count, inclusive, in_place, .. } => (count, 0..count, rank + usize::from(inclusive), in_place),
            _ => return None,
        };
        Some(ReducedPart { vector_count, elements, contributors, in_place })
    }

    /// Where the bytes lie that `rank` gives `to`, in the order that they travel.
    fn source(&self, rank: usize, to: usize) -> (Buffer, Vec<usize>) {
        match self.calls[rank] {
            Call::Alltoall { block_bytes, in_place } => (input(in_place), nth(to, block_bytes)),
            Call::Alltoallv { send, .. } => (Buffer::Send, block(&send, to)),
            Call::AlltoallvInPlace { blocks } => (Buffer::Recv, block(&blocks, to)),
            Call::Broadcast { bytes, root } if rank == root => (Buffer::Recv, nth(0, bytes)),
            Call::Gather { root, in_place: true, .. } | Call::Gatherv { root, in_place: true, .. }
                if rank == root && to == root =>
            {
                (Buffer::Recv, self.target(rank, rank))
            }
            Call::Gather { block_bytes: bytes, root, .. } | Call::Gatherv { bytes, root, .. } if to == root => {
                (Buffer::Send, nth(0, bytes))
            }
            Call::Scatter { in_place: true, .. } | Call::Scatterv { in_place: true, .. } if to == rank => {
                (Buffer::Send, Vec::new())
            }
            Call::Scatter { block_bytes, root, .. } if rank == root => (Buffer::Send, nth(to, block_bytes)),
            Call::Scatterv { send: Some(send), root, .. } if rank == root => (Buffer::Send, block(&send, to)),
            Call::Allgather { in_place: true, .. } | Call::Allgatherv { in_place: true, .. } => {
                (Buffer::Recv, self.target(rank, rank))
            }
            Call::Allgather { .. } | Call::Allgatherv { .. } => (Buffer::Send, nth(0, self.target(rank, rank).len())),
            Call::NeighborAlltoallv { neighbors, send, in_place, .. } => {
                let edges = (0..send.counts.len()).filter(|&index| neighbors.destinations[index] == to);
                (input(in_place), edges.flat_map(|index| block(&send, index)).collect())
            }
            _ => (Buffer::Send, Vec::new()),
        }
    }

    /// Where in its receive buffer `rank` puts the bytes of `from`, in that order.
    fn target(&self, rank: usize, from: usize) -> Vec<usize> {
        match self.calls[rank] {
            Call::Alltoall { block_bytes, .. } | Call::Allgather { block_bytes, .. } => nth(from, block_bytes),
            Call::Alltoallv { recv, .. } | Call::AlltoallvInPlace { blocks: recv } | Call::Allgatherv { recv, .. } => {
                block(&recv, from)
            }
            Call::Broadcast { bytes, root } if from == root => nth(0, bytes),
            Call::Gather { block_bytes, root, .. } if rank == root => nth(from, block_bytes),
            Call::Gatherv { recv: Some(recv), root, .. } if rank == root => block(&recv, from),
            Call::Scatter { in_place: true, .. } | Call::Scatterv { in_place: true, .. } if from == rank => Vec::new(),
            Call::Scatter { block_bytes: bytes, root, .. } | Call::Scatterv { bytes, root, .. } if from == root => {
                nth(0, bytes)
            }
            Call::NeighborAlltoallv { neighbors, recv, .. } => {
                let edges = (0..recv.counts.len()).map(|index| index ^ usize::from(neighbors.grid));
                edges.filter(|&index| neighbors.sources[index] == from).flat_map(|index| block(&recv, index)).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The one tree of ordered reductions: the left part of `count` ranks is the largest power of two below `count`.
fn rank_order_tree(trees: &mut Trees, first: u32, count: u32) -> u32 {
    if count == 1 {
        return first;
    }
    let split = count.next_power_of_two() / 2;
    let (left, right) = (rank_order_tree(trees, first, split), rank_order_tree(trees, first + split, count - split));
    trees.pair(left, right)
}

fn input(in_place: bool) -> Buffer {
    if in_place { Buffer::Recv } else { Buffer::Send }
}

fn initial(rank: usize, buffer: Buffer, offset: usize) -> Label {
    Label::Initial { rank: rank as u32, buffer, offset: offset as u32 }
}

fn nth(index: usize, len: usize) -> Vec<usize> {
    (index * len..(index + 1) * len).collect()
}

fn block(blocks: &BlockLayout, peer: usize) -> Vec<usize> {
    let shape = |peer: usize| {
        blocks.shapes.map_or(Shape::contiguous(blocks.counts[peer] * blocks.element_bytes), |all| all[peer])
    };
    let own = shape(peer);
    if own.is_empty() {
        return Vec::new();
    }
    let packed = || (0..peer).map(|earlier| shape(earlier).extent()).sum();
    let start = blocks.displacements.map_or_else(packed, |starts| starts[peer] * blocks.element_bytes);
    own.runs(0, own.len()).flat_map(|(offset, len)| start + offset..start + offset + len).collect()
}
