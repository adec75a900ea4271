//! Turns a block of data for each rank into the counts and displacements that the core takes.

use selvedge::raw::{Blocks, Call, Shape};

use super::{Collective, Transfer};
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
    fn block(self, peer: usize) -> Result<Option<Data>> {
        Ok(Some(match self {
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

    /// Lists `spread` where it lies if it can, strided only if `may_stride`, and otherwise packed.
    #[inline(always)]
    pub fn fill(&mut self, collective: &Collective, spread: Spread, may_stride: bool) -> Result<Memory> {
        // The usual case: `int` lists with nothing negative, items without gaps, and the ranks of the last call.
        if let Spread::Varying(start, counts, starts, datatype) = spread
            && let Some(size) = contiguous_size(datatype).filter(|_| start.0 >= FIRST_PAGE)
            && self.counts.len() == collective.comm.peers.len()
            && !collective.comm.is_inter()
            && counts.scale_into(&mut self.counts, size).and(starts.scale_into(&mut self.starts, size)).is_some()
        {
            self.shapes.clear();
            let end = self.counts.iter().zip(&self.starts).fold(0, |end, (len, at)| end.max(at + len));
            return Ok(Memory::direct(start, end));
        }
        self.fill_in_general(collective, spread, may_stride).map(Memory::rebuilt)
    }

    #[cold]
    #[inline(never)]
    fn fill_in_general(&mut self, collective: &Collective, spread: Spread, may_stride: bool) -> Result<Memory> {
        let comm = &**collective.comm;
        let ranks = comm.all.members().len();
        self.clear(ranks);
        let (mut lowest, mut end) = (usize::MAX, 0);
        for peer in 0..comm.peers.len() {
            let Some(data) = spread.block(peer)?.filter(|data| data.len > 0) else { continue };
            let (rank, start) = (comm.first_peer + peer, data.first_byte().0);
            let mut extent = data.len;
            if !data.is_contiguous() {
                let Some(shape) = data.shape().filter(|_| may_stride) else { return self.stage(collective, spread) };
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
    fn stage(&mut self, collective: &Collective, spread: Spread) -> Result<Memory> {
        let comm = collective.comm;
        self.clear(comm.all.members().len());
        let (mut pieces, mut end) = (Vec::new(), 0usize);
        for peer in 0..comm.peers.len() {
            if let Some(data) = spread.block(peer)? {
                self.set(comm.first_peer + peer, end, data.len);
                end = end.saturating_add(data.len);
                pieces.push(data);
            }
        }
        Memory::staged(pieces)
    }
}

impl Collective<'_> {
    /// Sends each peer its block of `send`, and receives its block of `recv`.
    #[inline(always)]
    pub fn exchange(&mut self, send: Spread, recv: Spread) -> Result {
        let (sent, received) = &mut *self.comm.lists.lock();
        let transfer = Transfer::new(sent.fill(self, send, true)?, received.fill(self, recv, true)?);
        let call = Call::Alltoallv { send: sent.blocks(), recv: received.blocks(), largest_block_bytes: None };
        self.run(&call, None, transfer)
    }

    /// Every collective that moves data between the groups of an inter-communicator is such an exchange.
    #[inline(never)]
    pub fn exchange_between_groups(&mut self, send: Spread, recv: Spread) -> Result {
        self.exchange(send, recv)
    }

    /// Trades each block of `both` for the peer's.
    #[inline(always)]
    pub fn exchange_in_place(&mut self, both: Spread) -> Result {
        self.comm.require_inter(false)?;
        let (_, lists) = &mut *self.comm.lists.lock();
        let transfer = Transfer::maybe_in_place(None, lists.fill(self, both, false)?);
        self.run(&Call::AlltoallvInPlace { blocks: lists.blocks() }, None, transfer)
    }
}
