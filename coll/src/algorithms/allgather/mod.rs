//! Allgather(v): its arguments and its algorithms, which also end large allreduces and broadcasts.

mod bruck;
mod direct;
mod hierarchical;
pub(super) mod nested;
mod ring;

pub(super) use bruck::BRUCK;
pub(super) use direct::DIRECT;
pub(super) use hierarchical::HIERARCHICAL;
pub(super) use ring::RING;

use super::exchange::ahead;
use super::vector::{BYTES, CostInput, Interval, Partition, ReduceBuilder, Values};
use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::call::{BlockLayout, product};
use crate::schedule::{Buffer, Form, Range, RangeTable};

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[DIRECT, RING, BRUCK, HIERARCHICAL, nested::NESTED];

/// One rank's part in an allgather.
#[derive(Clone)]
pub(crate) struct Args {
    pub partition: Partition,
    pub sizes: CostInput,
    pub shares: ShareLayout,
    /// Whether this rank's share is in its place already, and not in the send buffer.
    pub in_place: bool,
    /// A rank that has the whole vector already, and no share of its own.
    pub holder: Option<usize>,
}

/// Where the shares go.
#[derive(Clone, Copy)]
pub(crate) enum ShareLayout {
    Packed(Values),
    Anywhere(RangeTable),
    /// Packed in scratch, on their way to anywhere.
    Relayed(Values, RangeTable),
}

impl Args {
    /// Each rank has its share in its place in `whole`.
    pub fn in_place(partition: Partition, sizes: CostInput, whole: Values) -> Self {
        Self { partition, sizes, shares: ShareLayout::Packed(whole), in_place: true, holder: None }
    }

    fn share(&self, out: &ReduceBuilder, rank: usize) -> Range {
        match self.shares {
            ShareLayout::Anywhere(table) => out.builder.block(table, rank),
            _ => self.run(self.partition.share(rank)),
        }
    }

    fn own(&self, out: &ReduceBuilder) -> Range {
        match self.shares {
            _ if !self.in_place => Range::new(Buffer::Send, 0, self.partition.share(out.cx.rank).len()),
            ShareLayout::Relayed(_, table) => out.builder.block(table, out.cx.rank),
            _ => self.share(out, out.cx.rank),
        }
    }

    /// A run of the vector, within [`Self::joined`].
    fn run(&self, positions: Interval) -> Range {
        let (ShareLayout::Packed(whole) | ShareLayout::Relayed(whole, _)) = self.shares else {
            unreachable!("shares are packed before they are joined")
        };
        whole.at(positions).range
    }

    fn place_own(&self, out: &mut ReduceBuilder) {
        out.builder.copy(self.own(out), self.share(out, out.cx.rank));
    }

    fn send(&self, out: &mut ReduceBuilder, peer: usize, from: Range) {
        if self.holder != Some(peer) {
            out.send(peer, from);
        }
    }

    fn recv(&self, out: &mut ReduceBuilder, peer: usize, into: Range) {
        if self.holder != Some(out.cx.rank) {
            out.recv(peer, into);
        }
    }

    /// Runs `build`, which sends several shares as one message, so that they must follow each other in memory.
    fn joined(&self, out: &mut ReduceBuilder, build: fn(&mut ReduceBuilder, &Self) -> Built) -> Built {
        let ShareLayout::Anywhere(table) = self.shares else { return build(out, self) };
        let packed = out.place(0..self.partition.total(), Form::Element, None)?;
        build(out, &Self { shares: ShareLayout::Relayed(packed, table), ..self.clone() })?;
        for rank in ahead(out.cx.rank, out.cx.ranks) {
            out.builder.copy(packed.at(self.partition.share(rank)).range, self.share(out, rank));
        }
        self.place_own(out);
        Ok(())
    }
}

pub(crate) fn plan_equal(cx: &Context, block_bytes: usize, in_place: bool, selector: &mut Selector) -> Planned {
    let partition = Partition::even(product(block_bytes, cx.ranks)?, cx.ranks);
    let shares = ShareLayout::Packed(Values::callers(Buffer::Recv, 0..partition.total(), BYTES)?);
    selector.run(
        ALGORITHMS,
        cx,
        &Args { sizes: CostInput::new(cx, &partition, BYTES), partition, shares, in_place, holder: None },
    )
}

/// Shares are counted in bytes, since ranks may differ in their elements and displacements but not in those.
pub(crate) fn plan_varying(cx: &Context, blocks: &BlockLayout, in_place: bool, selector: &mut Selector) -> Planned {
    let table = selector.builder.blocks(Buffer::Recv, blocks, cx.ranks)?;
    let block = |rank| selector.builder.block(table, rank);
    let partition = Partition::listed((0..cx.ranks).map(|rank| block(rank).len))?;
    let whole = Values::callers(Buffer::Recv, 0..partition.total(), BYTES)?;
    let packed = (0..cx.ranks).all(|rank| block(rank).len == 0 || block(rank) == whole.at(partition.share(rank)).range);
    let shares = if packed { ShareLayout::Packed(whole) } else { ShareLayout::Anywhere(table) };
    selector.run(
        ALGORITHMS,
        cx,
        &Args { sizes: CostInput::new(cx, &partition, BYTES), partition, shares, in_place, holder: None },
    )
}
