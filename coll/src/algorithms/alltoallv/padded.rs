//! Alltoallv of small blocks by the alltoall algorithms that combine messages.
//!
//! A rank that forwards a block does not know its length, so every block travels in a slot of the caller's stated
//! largest size. Cost: that of an alltoall of that size. Lengths do not travel, so ranks that disagree on a count
//! are not found out.

use super::{Alltoallv, Args};
use crate::algorithms::alltoall::{bruck, hierarchical};
use crate::plan::{Context, Method};
use crate::schedule::Builder;

pub(super) const HIERARCHICAL: Method<Alltoallv> = Method {
    name: "hierarchical",
    unfit,
    cost: |cx, args| hierarchical::cost(cx, slot_bytes(args)),
    build: |cx, args, builder| {
        reserve(cx, builder);
        hierarchical::build(
            cx,
            builder,
            slot_bytes(args),
            |b, peer| b.block(args.send, peer),
            |b, peer| b.block(args.recv, peer),
        )
    },
};

pub(super) const BRUCK: Method<Alltoallv> = Method {
    name: "bruck",
    unfit,
    cost: |cx, args| bruck::choose(cx, slot_bytes(args)).1,
    build: |cx, args, builder| {
        reserve(cx, builder);
        bruck::build(
            cx,
            builder,
            slot_bytes(args),
            |b, peer| b.block(args.send, peer),
            |b, peer| b.block(args.recv, peer),
        )
    },
};

fn unfit(_: &Context, args: &Args) -> Option<&'static str> {
    args.largest_block_bytes.is_none().then_some("needs a bound on the largest block")
}

fn slot_bytes(args: &Args) -> usize {
    args.largest_block_bytes.unwrap_or(0)
}

/// Empty blocks need no copies, so other counts may need more steps and edges.
fn reserve(cx: &Context, builder: &mut Builder) {
    builder.reserve(16 * cx.ranks);
}
