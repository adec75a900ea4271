//! Turns a block of data for each rank into the counts and displacements that the core takes.

use selvedge::raw::{Blocks, Call, Shape};

use super::{Collective, Transfer};
use crate::datatype::{Contiguous, Data, Datatype, Memory};
use crate::error::Result;
use crate::ffi::{Address, Numbers, Ptr, natural};
use crate::handles::{Handle, Ref};

/// How one side of a collective is spread over a program's buffer.
pub enum Spread {
    Nothing,
    /// One block, for one peer alone.
    Only(usize, Data),
    /// One block, for all.
    Same(Data),
    /// The first of equal blocks in a row.
    Row(Data),
    /// The buffer, counts, displacements in items, and datatype.
    Varying(Address, Numbers, Numbers, Ref<Datatype>),
    /// The buffer, counts, displacements in bytes, and datatypes.
    Mixed(Address, Numbers, Numbers, Ptr<Handle>),
}

impl Spread {
    #[inline(always)]
    pub fn varying(start: Address, counts: Numbers, displacements: Numbers, datatype: Handle) -> Result<Self> {
        Ok(Self::Varying(start, counts, displacements, Datatype::committed(datatype)?))
    }

    #[inline(always)]
    fn block(&self, peer: usize) -> Result<Option<Data>> {
        Ok(Some(match self {
            Self::Only(only, data) if *only == peer => data.clone(),
            Self::Nothing | Self::Only(..) => return Ok(None),
            Self::Same(data) => data.clone(),
            Self::Row(first) => first.block(peer),
            Self::Varying(start, counts, displacements, datatype) => {
                Data::typed(*start, natural(counts.get(peer)?)?, datatype.clone())?.shifted(displacements.get(peer)?)
            }
            Self::Mixed(start, counts, displacements, datatypes) => match counts.get(peer)? {
                // Programs leave the datatype of an empty block null.
                0 => return Ok(None),
                count => Data::new(start.plus(displacements.get(peer)?), count, datatypes.at(peer).get()?)?,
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
    pub fn fill(&mut self, collective: &Collective, spread: &Spread, may_stride: bool) -> Result<Memory> {
        if let Spread::Varying(start, counts, starts, Ref::Predefined(datatype)) = *spread
            && let Some(datatype) = datatype.constant
            && let Some(plain) = self.fill_plainly(collective, (start, counts, starts, datatype))
        {
            return Ok(Memory::direct(plain.start, plain.len));
        }
        self.fill_in_general(collective, spread, may_stride)
    }

    /// The usual case, quickly: `int` lists with nothing negative, plain items, and the ranks of the last call.
    #[inline(always)]
    pub fn fill_plainly(
        &mut self,
        collective: &Collective,
        (start, counts, starts, datatype): (Address, Numbers, Numbers, Handle),
    ) -> Option<Contiguous> {
        let size = Contiguous::new(start, 1, datatype)?.len;
        if self.counts.len() != collective.comm.peers.len() || collective.comm.is_inter() {
            return None;
        }
        self.shapes.clear();
        counts.scale_into(&mut self.counts, size)?;
        starts.scale_into(&mut self.starts, size)?;
        Some(Contiguous {
            start,
            len: self.counts.iter().zip(&self.starts).fold(0, |end, (len, at)| end.max(at + len)),
        })
    }

    #[inline(never)]
    fn fill_in_general(&mut self, collective: &Collective, spread: &Spread, may_stride: bool) -> Result<Memory> {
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
    fn stage(&mut self, collective: &Collective, spread: &Spread) -> Result<Memory> {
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
    ///
    /// Every collective that moves data between the groups of an inter-communicator is one of these.
    #[inline(always)]
    pub fn exchange(&mut self, send: &Spread, recv: &Spread) -> Result {
        let (sent, received) = &mut *self.comm.lists.lock();
        let transfer = Transfer::new(sent.fill(self, send, true)?, received.fill(self, recv, true)?);
        let call = Call::Alltoallv { send: sent.blocks(), recv: received.blocks(), largest_block_bytes: None };
        self.run(&call, None, transfer)
    }

    /// Trades each block of `both` for the peer's.
    #[inline(always)]
    pub fn exchange_in_place(&mut self, both: &Spread) -> Result {
        self.comm.require_inter(false)?;
        let (_, lists) = &mut *self.comm.lists.lock();
        let transfer = Transfer::maybe_in_place(None, lists.fill(self, both, false)?);
        self.run(&Call::AlltoallvInPlace { blocks: lists.blocks() }, None, transfer)
    }
}
