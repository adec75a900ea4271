//! The symmetric in-place alltoallv: one swap for each pair of ranks, in rounds of disjoint pairs.
//!
//! Cost: P rounds, each byte sent once, no scratch. The algorithms differ in how many rounds may overlap.

use super::exchange::{self, DEFAULT_WINDOW};
use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::call::BlockLayout;
use crate::schedule::{Buffer, Builder, RangeTable};

/// No rank knows all the counts, so selection assumes blocks of this size.
pub(super) const ASSUMED_BLOCK_BYTES: usize = 64 << 10;

pub(crate) const ALGORITHMS: &[Algorithm<RangeTable>] = &[
    Algorithm {
        name: "windowed",
        unfit: |_, _| None,
        cost: |cx, _| exchange::cost(cx, ASSUMED_BLOCK_BYTES, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
        build: |cx, &blocks, builder| build(cx, blocks, builder, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
    },
    Algorithm {
        name: "pairwise",
        unfit: |_, _| None,
        cost: |cx, _| exchange::cost(cx, ASSUMED_BLOCK_BYTES, 1),
        build: |cx, &blocks, builder| build(cx, blocks, builder, 1),
    },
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
