//! The symmetric in-place alltoallv: one swap for each pair of ranks, in rounds of disjoint pairs.
//!
//! Cost: P rounds, each byte sent once, no scratch. The algorithms differ in how many rounds may overlap.

use super::exchange::{self, DEFAULT_WINDOW};
use crate::call::Blocks;
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector};
use crate::schedule::{Buffer, Builder, Table};

/// No rank knows all the counts, so selection assumes blocks of this size.
pub(super) const ASSUMED_BLOCK_BYTES: usize = 64 << 10;

pub(crate) struct AlltoallvInPlace;

impl Family for AlltoallvInPlace {
    type Args<'a> = Table;
    const METHODS: &'static [Method<Self>] = &[
        Method {
            name: "windowed",
            unfit: |_, _| None,
            cost: |cx, _| exchange::cost(cx, ASSUMED_BLOCK_BYTES, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
            build: |cx, &blocks, builder| build(cx, blocks, builder, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
        },
        Method {
            name: "pairwise",
            unfit: |_, _| None,
            cost: |cx, _| exchange::cost(cx, ASSUMED_BLOCK_BYTES, 1),
            build: |cx, &blocks, builder| build(cx, blocks, builder, 1),
        },
    ];
}

pub(crate) fn plan(cx: &Context, blocks: &Blocks, selector: &mut Selector) -> Result<Algorithm, PlanError> {
    let blocks = selector.builder.blocks(Buffer::Recv, blocks, cx.ranks)?;
    selector.builder.reserve(cx.ranks);
    selector.run::<AlltoallvInPlace>(cx, &blocks)
}

fn build(cx: &Context, blocks: Table, builder: &mut Builder, window: usize) -> Result<(), PlanError> {
    exchange::swaps(cx, builder, window, |builder, peer| builder.block(blocks, peer));
    Ok(())
}
