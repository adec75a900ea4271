//! A collective call as one rank makes it: everything that its schedule depends on, and no addresses.

mod collective;
mod error;

use selvedge_fabric::Shape;

pub use collective::Collective;
pub use error::PlanError;
pub(crate) use error::{one_each, product, sum};

/// One block of a buffer for each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockLayout<'a> {
    /// Bytes in an element.
    pub element_bytes: usize,
    /// Elements in each block.
    pub counts: &'a [usize],
    /// The element at which each block starts. Without them, blocks follow each other from 0.
    pub displacements: Option<&'a [usize]>,
    /// Where each block's bytes lie from its start, if blocks are strided.
    pub shapes: Option<&'a [Shape]>,
}

/// The ranks that one rank exchanges blocks with, one for each block. A rank may be listed twice, or list itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neighbors<'a> {
    /// Where each receive block comes from. The block of [`Self::NONE`] is left alone.
    pub sources: &'a [usize],
    /// Where each send block goes.
    pub destinations: &'a [usize],
    /// Whether blocks are the two sides of each axis of a grid, so that block `i` arrives as block `i ^ 1`.
    /// Otherwise the blocks between two ranks match in the order listed.
    pub grid: bool,
}

impl Neighbors<'_> {
    /// No rank, as beyond the edge of a grid.
    pub const NONE: usize = usize::MAX;
}

/// What a schedule must know of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReductionTraits {
    /// Bytes in one of the caller's elements.
    pub element_bytes: usize,
    /// Bytes in a partial result.
    pub partial_bytes: usize,
    /// Operands must meet in the one tree that follows rank order.
    pub ordered: bool,
    /// The engine may apply it to arriving data. The caller's own operations run outside its lock instead.
    pub fused: bool,
    /// The result is divided by the number of ranks.
    pub average: bool,
}

/// As derived, but inlined: every small reduction compares it with the last one's.
impl std::hash::Hash for ReductionTraits {
    #[inline(always)]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let Self { element_bytes, partial_bytes, ordered, fused, average } = *self;
        hasher.write_usize(element_bytes);
        hasher.write_usize(partial_bytes);
        hasher.write_u8(u8::from(ordered) | u8::from(fused) << 1 | u8::from(average) << 2);
    }
}

/// The length of each rank's share of a vector, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shares<'a> {
    /// The same for all.
    Equal(usize),
    /// One for each rank, which all ranks know.
    Uneven(&'a [usize]),
}

/// A collective and its arguments. Lengths named `bytes` are bytes, and `count`s are elements.
///
/// `in_place` means what it does in MPI: the input lies in the receive buffer, or for the root of a scatter,
/// stays in the send buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Call<'a> {
    /// Ends on no rank before all have begun.
    Barrier,
    /// Every rank sends each rank `block_bytes`.
    Alltoall { block_bytes: usize, in_place: bool },
    /// Every rank sends each rank a block of its own length.
    /// `largest_block_bytes` is a bound on all blocks of the job, given alike on every rank or on none.
    Alltoallv { send: BlockLayout<'a>, recv: BlockLayout<'a>, largest_block_bytes: Option<usize> },
    /// Every pair of ranks trades blocks of one length in the receive buffer.
    AlltoallvInPlace { blocks: BlockLayout<'a> },
    /// Reduces all ranks' vectors, and leaves each its share at the front of the receive buffer.
    ReduceScatter { shares: Shares<'a>, reduction: ReductionTraits, in_place: bool },
    /// Reduces all ranks' vectors onto every rank, with the same bits on each.
    Allreduce { count: usize, reduction: ReductionTraits, in_place: bool },
    /// Reduces all ranks' vectors onto `root`, which alone has a receive buffer and may work in place.
    Reduce { count: usize, root: usize, reduction: ReductionTraits, in_place: bool },
    /// Reduces the vectors of the ranks below this one, and its own if `inclusive`.
    Scan { count: usize, reduction: ReductionTraits, inclusive: bool, in_place: bool },
    /// Copies `root`'s receive buffer to every rank's.
    Broadcast { bytes: usize, root: usize },
    /// Collects every rank's `block_bytes` on `root`.
    Gather { block_bytes: usize, root: usize, in_place: bool },
    /// Collects each rank's own `bytes` on `root`, which alone has `recv`.
    Gatherv { bytes: usize, recv: Option<BlockLayout<'a>>, root: usize, in_place: bool },
    /// Hands each rank `block_bytes` from `root`.
    Scatter { block_bytes: usize, root: usize, in_place: bool },
    /// Hands each rank its own `bytes` from `root`, which alone has `send`.
    Scatterv { bytes: usize, send: Option<BlockLayout<'a>>, root: usize, in_place: bool },
    /// Collects every rank's `block_bytes` on every rank.
    Allgather { block_bytes: usize, in_place: bool },
    /// Collects every rank's block on every rank.
    Allgatherv { recv: BlockLayout<'a>, in_place: bool },
    /// Sends a block to each destination, and receives one from each source. In place, both kinds lie in the
    /// receive buffer, and no byte is both sent and received.
    NeighborAlltoallv { neighbors: Neighbors<'a>, send: BlockLayout<'a>, recv: BlockLayout<'a>, in_place: bool },
}
