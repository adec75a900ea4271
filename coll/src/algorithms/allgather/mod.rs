//! Allgather(v): its arguments and its algorithms, which also end large allreduces and broadcasts.

mod bruck;
mod direct;
mod hierarchical;
mod ring;

pub(super) use bruck::Bruck;
pub(super) use direct::Direct;
pub(super) use hierarchical::Hierarchical;
pub(super) use ring::Ring;

use super::vector::{BYTES, Cuts, Flow, Interval, Load, Values};
use crate::call::Blocks;
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector, product};
use crate::schedule::{Buffer, Form, Range, Table};

/// One rank's part in an allgather.
pub(super) struct Spread<'a> {
    cuts: &'a Cuts,
    shares: Shares,
    /// This rank's share, which need not be in its place yet.
    own: Range,
    /// A rank that has the whole vector already, and no share of its own.
    holder: Option<usize>,
}

/// Where the shares go.
#[derive(Clone, Copy)]
enum Shares {
    Packed(Values),
    Anywhere(Table),
}

impl<'a> Spread<'a> {
    /// Each rank has its share in its place in `whole`.
    pub fn in_place(cx: &Context, cuts: &'a Cuts, whole: Values, holder: Option<usize>) -> Self {
        Self { cuts, shares: Shares::Packed(whole), own: whole.at(cuts.share(cx.rank)).range, holder }
    }

    fn share(&self, flow: &Flow, rank: usize) -> Range {
        match self.shares {
            Shares::Packed(whole) => whole.at(self.cuts.share(rank)).range,
            Shares::Anywhere(table) => flow.builder.block(table, rank),
        }
    }

    /// A run of the vector, for an algorithm that [joins shares](Gatherer::JOINS_SHARES).
    fn run(&self, positions: Interval) -> Range {
        let Shares::Packed(whole) = self.shares else { unreachable!("shares are packed before they are joined") };
        whole.at(positions).range
    }

    fn place_own(&self, flow: &mut Flow) {
        flow.builder.copy(self.own, self.share(flow, flow.cx.rank));
    }

    fn send(&self, flow: &mut Flow, peer: usize, from: Range) {
        if self.holder != Some(peer) {
            flow.send(peer, from);
        }
    }

    fn recv(&self, flow: &mut Flow, peer: usize, into: Range) {
        if self.holder != Some(flow.cx.rank) {
            flow.recv(peer, into);
        }
    }
}

/// A way to give every rank every share.
pub(super) trait Gatherer {
    const NAME: &str;
    /// Whether it sends several shares as one message, so that they must follow each other in memory.
    const JOINS_SHARES: bool;

    fn cost(load: &Load) -> f64;

    fn build(flow: &mut Flow, spread: &Spread);
}

pub(crate) struct Args {
    cuts: Cuts,
    load: Load,
    shares: Shares,
    in_place: bool,
}

pub(crate) struct Allgather;

impl Family for Allgather {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] =
        &[method::<Direct>(), method::<Ring>(), method::<Bruck>(), method::<Hierarchical>()];
}

const fn method<G: Gatherer>() -> Method<Allgather> {
    Method {
        name: G::NAME,
        unfit: |_, _| None,
        cost: |_, args| G::cost(&args.load),
        build: |cx, &Args { ref cuts, shares, in_place, .. }, builder| {
            let flow = &mut Flow::new(cx, builder, BYTES);
            let own = Range::new(Buffer::Send, 0, cuts.share(cx.rank).len());
            let mut spread = Spread { cuts, shares, own, holder: None };
            if in_place {
                spread.own = spread.share(flow, cx.rank);
            }
            if !G::JOINS_SHARES || matches!(shares, Shares::Packed(_)) {
                G::build(flow, &spread);
                return Ok(());
            }
            let packed = flow.place(0..cuts.total(), Form::Element, None)?;
            G::build(flow, &Spread { shares: Shares::Packed(packed), ..spread });
            for rank in (0..cx.ranks).filter(|&rank| rank != cx.rank) {
                flow.builder.copy(packed.at(cuts.share(rank)).range, spread.share(flow, rank));
            }
            spread.place_own(flow);
            Ok(())
        },
    }
}

pub(crate) fn plan_equal(
    cx: &Context,
    block_bytes: usize,
    in_place: bool,
    selector: &mut Selector,
) -> Result<Algorithm, PlanError> {
    let cuts = Cuts::even(product(block_bytes, cx.ranks)?, cx.ranks);
    let shares = Shares::Packed(Values::callers(Buffer::Recv, 0..cuts.total(), BYTES)?);
    selector.run::<Allgather>(cx, &Args { load: Load::new(cx, &cuts, BYTES), cuts, shares, in_place })
}

/// Shares are counted in bytes, since ranks may differ in their elements and displacements but not in those.
pub(crate) fn plan_varying(
    cx: &Context,
    blocks: &Blocks,
    in_place: bool,
    selector: &mut Selector,
) -> Result<Algorithm, PlanError> {
    let table = selector.builder.blocks(Buffer::Recv, blocks, cx.ranks)?;
    let block = |rank| selector.builder.block(table, rank);
    let cuts = Cuts::listed((0..cx.ranks).map(|rank| block(rank).len))?;
    let whole = Values::callers(Buffer::Recv, 0..cuts.total(), BYTES)?;
    let packed = (0..cx.ranks).all(|rank| block(rank).len == 0 || block(rank) == whole.at(cuts.share(rank)).range);
    let shares = if packed { Shares::Packed(whole) } else { Shares::Anywhere(table) };
    selector.run::<Allgather>(cx, &Args { load: Load::new(cx, &cuts, BYTES), cuts, shares, in_place })
}
