//! The symmetric in-place alltoallv: one swap for each pair of ranks, in rounds of disjoint pairs.
//!
//! Cost: P rounds, each byte sent once, no scratch. `windowed` and `pairwise` differ in how many rounds may overlap.
//! `nodes` is that of alltoallv.

use super::alltoallv::nodes;
use super::exchange::{self, DEFAULT_WINDOW};
use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::call::BlockLayout;
use crate::schedule::{Buffer, Builder, RangeTable};

pub(crate) const ALGORITHMS: &[Algorithm<RangeTable>] = &[
    Algorithm {
        name: "windowed",
        over_budget: |cx, _| cx.model.over_all_pairs(),
        cost: |cx, _| {
            exchange::expected_cost(None, |bytes| exchange::cost(cx, bytes, cx.throttle.unwrap_or(DEFAULT_WINDOW)))
        },
        build: |cx, &blocks, builder| build(cx, blocks, builder, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
        ..Algorithm::GENERAL
    },
    Algorithm {
        name: "pairwise",
        over_budget: |cx, _| cx.model.over_all_pairs(),
        cost: |cx, _| exchange::expected_cost(None, |bytes| exchange::cost(cx, bytes, 1)),
        build: |cx, &blocks, builder| build(cx, blocks, builder, 1),
        ..Algorithm::GENERAL
    },
    Algorithm { name: nodes::NAME, cost: |cx, _| nodes::cost(cx, None), build: nodes::build, ..Algorithm::GENERAL },
];

pub(crate) fn plan(cx: &Context, blocks: &BlockLayout, selector: &mut Selector) -> Planned {
    let blocks = selector.builder.blocks(Buffer::Recv, blocks, cx.ranks)?;
    selector.builder.reserve(cx.ranks);
    selector.run(ALGORITHMS, cx, &blocks)
}

fn build(cx: &Context, blocks: RangeTable, builder: &mut Builder, window: usize) -> Built {
    exchange::swaps(cx, builder, window, |builder, peer| builder.block(blocks, peer));
    Ok(())
}
