//! Turns a block of data for each rank into the counts and displacements that the core takes.
//!
//! `accelerate` compiles this file too.

use selvedge::raw::{Blocks, Neighbors, Shape};

use crate::datatype::{Buffer, Data, FIRST_PAGE, Memory, contiguous_size};
use crate::error::Result;
use crate::ffi::{Address, Numbers, Ptr};
use crate::handles::Handle;

/// How one side of a collective is spread over a program's buffer.
#[derive(Clone, Copy)]
pub enum Spread {
    Nothing,
    /// One block, for one peer alone.
    Only(usize, Buffer),
    /// One block, for all.
    Same(Buffer),
    /// The first of equal blocks in a row.
    Row(Buffer),
    /// The buffer, counts, displacements in items, and datatype.
    Varying(Address, Numbers, Numbers, Handle),
    /// The buffer, counts, displacements in bytes, and datatypes.
    Mixed(Address, Numbers, Numbers, Ptr<Handle>),
}

impl Spread {
    fn block(self, peers: Peers, peer: usize) -> Result<Option<Data>> {
        Ok(Some(match self {
            _ if peers.listed.get(peer) == Some(&Neighbors::NONE) => return Ok(None),
            Self::Only(only, buffer) if only == peer => Data::new(buffer)?,
            Self::Nothing | Self::Only(..) => return Ok(None),
            Self::Same(buffer) => Data::new(buffer)?,
            Self::Row(first) => Data::new(first)?.shifted(first.1.wrapping_mul(peer as i64)),
            Self::Varying(start, counts, displacements, datatype) => {
                Data::new((start, counts.get(peer)?, datatype))?.shifted(displacements.get(peer)?)
            }
            Self::Mixed(start, counts, displacements, datatypes) => match counts.get(peer)? {
                // Programs leave the datatype of an empty block null.
                0 => return Ok(None),
                count => Data::new((start.plus(displacements.get(peer)?), count, datatypes.at(peer).get()?))?,
            },
        }))
    }
}

/// The `count` of the core's `ranks`, from the `first` on, that a call has blocks for.
#[derive(Clone, Copy)]
pub struct Peers<'a> {
    pub count: usize,
    pub first: usize,
    pub ranks: usize,
    /// The neighbour for each block, if they are not the ranks in order. One that is off the grid has no block.
    pub listed: &'a [usize],
}

/// The blocks of one side, in bytes, for every rank of the core's group. Its room is kept from call to call.
#[derive(Default)]
pub struct Lists {
    counts: Vec<usize>,
    starts: Vec<usize>,
    /// Empty unless some block is strided.
    shapes: Vec<Shape>,
}

impl Lists {
    #[inline(always)]
    pub fn clear(&mut self, ranks: usize) {
        for list in [&mut self.counts, &mut self.starts] {
            list.clear();
            list.resize(ranks, 0);
        }
        self.shapes.clear();
    }

    #[inline(always)]
    pub fn set(&mut self, rank: usize, start: usize, len: usize) {
        (self.starts[rank], self.counts[rank]) = (start, len);
    }

    #[inline(always)]
    pub fn blocks(&self) -> Blocks<'_> {
        let shapes = (!self.shapes.is_empty()).then_some(&self.shapes[..]);
        Blocks { element_bytes: 1, counts: &self.counts, displacements: Some(&self.starts), shapes }
    }

    pub fn len_of(&self, rank: usize) -> usize {
        self.counts[rank]
    }

    /// Whether one of these blocks, from `start`, may share a byte with one of `other`'s.
    #[cold]
    pub fn meets(&self, start: Address, other: &Self, other_start: Address) -> bool {
        let mut ranges = Vec::new();
        for (side, (lists, start)) in [(self, start), (other, other_start)].into_iter().enumerate() {
            for (rank, &len) in lists.counts.iter().enumerate().filter(|(_, len)| **len > 0) {
                let first = start.0 + lists.starts[rank];
                ranges.push((first, first + lists.shapes.get(rank).map_or(len, Shape::extent), side));
            }
        }
        ranges.sort_unstable();
        let mut ends = [0; 2];
        ranges.into_iter().any(|(first, end, side)| {
            ends[side] = end.max(ends[side]);
            first < ends[1 - side]
        })
    }

    /// Lists `spread` where it lies if it can, strided only if `may_stride`, and otherwise packed.
    #[inline(always)]
    pub fn fill(&mut self, peers: Peers, spread: Spread, may_stride: bool) -> Result<Memory> {
        // The usual case: `int` lists with nothing negative, items without gaps, and the ranks of the last call.
        if let Spread::Varying(start, counts, starts, datatype) = spread
            && let Some(size) = contiguous_size(datatype).filter(|_| start.0 >= FIRST_PAGE)
            && self.counts.len() == peers.count
            && peers.count == peers.ranks
            && counts.scale_into(&mut self.counts, size).and(starts.scale_into(&mut self.starts, size)).is_some()
        {
            self.shapes.clear();
            let end = self.counts.iter().zip(&self.starts).fold(0, |end, (len, at)| end.max(at + len));
            return Ok(Memory::direct(start, end));
        }
        self.fill_in_general(peers, spread, may_stride).map(Memory::rebuilt)
    }

    #[cold]
    #[inline(never)]
    fn fill_in_general(&mut self, peers: Peers, spread: Spread, may_stride: bool) -> Result<Memory> {
        let ranks = peers.ranks;
        self.clear(ranks);
        let (mut lowest, mut end) = (usize::MAX, 0);
        for peer in 0..peers.count {
            let Some(data) = spread.block(peers, peer)?.filter(|data| data.len > 0) else { continue };
            let (rank, start) = (peers.first + peer, data.first_byte().0);
            let mut extent = data.len;
            if !data.is_contiguous() {
                let Some(shape) = data.shape().filter(|_| may_stride) else { return self.stage(peers, spread) };
                self.shapes.resize(ranks, Shape::contiguous(0));
                (self.shapes[rank], extent) = (shape, shape.extent());
            }
            self.set(rank, start, data.len);
            (lowest, end) = (lowest.min(start), end.max(start.saturating_add(extent)));
        }
        self.starts.iter_mut().for_each(|start| *start = start.saturating_sub(lowest));
        for (shape, &len) in self.shapes.iter_mut().zip(&self.counts).filter(|(shape, _)| shape.is_empty()) {
            *shape = Shape::contiguous(len);
        }
        Ok(Memory::direct(Address(lowest), end.saturating_sub(lowest)))
    }

    #[inline(never)]
    pub fn stage(&mut self, peers: Peers, spread: Spread) -> Result<Memory> {
        self.clear(peers.ranks);
        let (mut pieces, mut end) = (Vec::new(), 0usize);
        for peer in 0..peers.count {
            if let Some(data) = spread.block(peers, peer)? {
                self.set(peers.first + peer, end, data.len);
                end = end.saturating_add(data.len);
                pieces.push(data);
            }
        }
        Memory::staged(pieces)
    }
}
