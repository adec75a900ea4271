//! Allgather(v): its arguments and its algorithms, which also end large allreduces and broadcasts.

mod bruck;
mod direct;
mod hierarchical;
mod ring;

pub(super) use bruck::Bruck;
pub(super) use direct::Direct;
pub(super) use hierarchical::Hierarchical;
pub(super) use ring::Ring;

use super::vector::{BYTES, CostInput, Interval, Partition, ReduceBuilder, Values};
use crate::call::BlockLayout;
use crate::schedule::{Buffer, Form, Range, RangeTable};
use crate::select::{Algorithm, AlgorithmId, Context, Family, PlanError, Selector, product};

/// One rank's part in an allgather.
pub(super) struct Spread<'a> {
    partition: &'a Partition,
    shares: ShareLayout,
    /// This rank's share, which need not be in its place yet.
    own: Range,
    /// A rank that has the whole vector already, and no share of its own.
    holder: Option<usize>,
}

/// Where the shares go.
#[derive(Clone, Copy)]
enum ShareLayout {
    Packed(Values),
    Anywhere(RangeTable),
}

impl<'a> Spread<'a> {
    /// Each rank has its share in its place in `whole`.
    pub fn in_place(cx: &Context, partition: &'a Partition, whole: Values, holder: Option<usize>) -> Self {
        Self { partition, shares: ShareLayout::Packed(whole), own: whole.at(partition.share(cx.rank)).range, holder }
    }

    fn share(&self, out: &ReduceBuilder, rank: usize) -> Range {
        match self.shares {
            ShareLayout::Packed(whole) => whole.at(self.partition.share(rank)).range,
            ShareLayout::Anywhere(table) => out.builder.block(table, rank),
        }
    }

    /// A run of the vector, for an algorithm that [joins shares](AllgatherAlgorithm::JOINS_SHARES).
    fn run(&self, positions: Interval) -> Range {
        let ShareLayout::Packed(whole) = self.shares else { unreachable!("shares are packed before they are joined") };
        whole.at(positions).range
    }

    fn place_own(&self, out: &mut ReduceBuilder) {
        out.builder.copy(self.own, self.share(out, out.cx.rank));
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
}

/// A way to give every rank every share.
pub(super) trait AllgatherAlgorithm {
    const NAME: &str;
    /// Whether it sends several shares as one message, so that they must follow each other in memory.
    const JOINS_SHARES: bool;

    fn cost(sizes: &CostInput) -> f64;

    fn build(out: &mut ReduceBuilder, spread: &Spread);
}

pub(crate) struct Args {
    partition: Partition,
    sizes: CostInput,
    shares: ShareLayout,
    in_place: bool,
}

pub(crate) struct Allgather;

impl Family for Allgather {
    type Args<'a> = Args;
    const ALGORITHMS: &'static [Algorithm<Self>] =
        &[method::<Direct>(), method::<Ring>(), method::<Bruck>(), method::<Hierarchical>()];
}

const fn method<G: AllgatherAlgorithm>() -> Algorithm<Allgather> {
    Algorithm {
        name: G::NAME,
        unfit: |_, _| None,
        cost: |_, args| G::cost(&args.sizes),
        build: |cx, &Args { ref partition, shares, in_place, .. }, builder| {
            let out = &mut ReduceBuilder::new(cx, builder, BYTES);
            let own = Range::new(Buffer::Send, 0, partition.share(cx.rank).len());
            let mut spread = Spread { partition, shares, own, holder: None };
            if in_place {
                spread.own = spread.share(out, cx.rank);
            }
            if !G::JOINS_SHARES || matches!(shares, ShareLayout::Packed(_)) {
                G::build(out, &spread);
                return Ok(());
            }
            let packed = out.place(0..partition.total(), Form::Element, None)?;
            G::build(out, &Spread { shares: ShareLayout::Packed(packed), ..spread });
            for rank in (0..cx.ranks).filter(|&rank| rank != cx.rank) {
                out.builder.copy(packed.at(partition.share(rank)).range, spread.share(out, rank));
            }
            spread.place_own(out);
            Ok(())
        },
    }
}

pub(crate) fn plan_equal(
    cx: &Context,
    block_bytes: usize,
    in_place: bool,
    selector: &mut Selector,
) -> Result<AlgorithmId, PlanError> {
    let partition = Partition::even(product(block_bytes, cx.ranks)?, cx.ranks);
    let shares = ShareLayout::Packed(Values::callers(Buffer::Recv, 0..partition.total(), BYTES)?);
    selector.run::<Allgather>(cx, &Args { sizes: CostInput::new(cx, &partition, BYTES), partition, shares, in_place })
}

/// Shares are counted in bytes, since ranks may differ in their elements and displacements but not in those.
pub(crate) fn plan_varying(
    cx: &Context,
    blocks: &BlockLayout,
    in_place: bool,
    selector: &mut Selector,
) -> Result<AlgorithmId, PlanError> {
    let table = selector.builder.blocks(Buffer::Recv, blocks, cx.ranks)?;
    let block = |rank| selector.builder.block(table, rank);
    let partition = Partition::listed((0..cx.ranks).map(|rank| block(rank).len))?;
    let whole = Values::callers(Buffer::Recv, 0..partition.total(), BYTES)?;
    let packed = (0..cx.ranks).all(|rank| block(rank).len == 0 || block(rank) == whole.at(partition.share(rank)).range);
    let shares = if packed { ShareLayout::Packed(whole) } else { ShareLayout::Anywhere(table) };
    selector.run::<Allgather>(cx, &Args { sizes: CostInput::new(cx, &partition, BYTES), partition, shares, in_place })
}
