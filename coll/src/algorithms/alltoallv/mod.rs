//! Alltoallv: its arguments and its algorithms.

pub(crate) mod nodes;
mod padded;
mod straight;

pub(crate) use padded::{Length, padded_slot_bytes};

use crate::algorithm::{Algorithm, Context, Planned, Selector};
use crate::call::{BlockLayout, PlanError};
use crate::schedule::{Buffer, RangeTable};

pub(crate) struct Args {
    send: RangeTable,
    recv: RangeTable,
    largest_block_bytes: Option<usize>,
}

/// The numbers of the algorithms that need a bound.
pub(crate) const PADDED: std::ops::Range<usize> = 2..4;

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[
    straight::LINEAR,
    straight::WINDOWED,
    padded::HIERARCHICAL,
    padded::BRUCK,
    Algorithm {
        name: nodes::NAME,
        cost: |cx, args| nodes::cost(cx, args.largest_block_bytes),
        build: nodes::build,
        ..Algorithm::GENERAL
    },
];

pub(crate) fn plan(
    cx: &Context,
    send: &BlockLayout,
    recv: &BlockLayout,
    largest_block_bytes: Option<usize>,
    selector: &mut Selector,
) -> Planned {
    let builder = &mut *selector.builder;
    let send = builder.blocks(Buffer::Send, send, cx.ranks)?;
    let recv = builder.blocks(Buffer::Recv, recv, cx.ranks)?;
    let (sent_bytes, expected_bytes) = (builder.block(send, cx.rank).len, builder.block(recv, cx.rank).len);
    if sent_bytes != expected_bytes {
        return Err(PlanError::OwnBlock { sent_bytes, expected_bytes });
    }
    if let Some(largest_bytes) = largest_block_bytes {
        for peer in 0..cx.ranks {
            let bytes = builder.block(send, peer).len.max(builder.block(recv, peer).len);
            if bytes > largest_bytes {
                return Err(PlanError::OverBound { peer, bytes, largest_bytes });
            }
        }
    }
    builder.reserve(2 * cx.ranks);
    selector.run(ALGORITHMS, cx, &Args { send, recv, largest_block_bytes })
}
