//! Alltoall by one message for each block. The four algorithms differ only in how many are in flight, and in what order.
//!
//! Cost: P - 1 messages a rank, each byte sent once, no scratch. In place, each pair of ranks swaps instead.

use super::Args;
use crate::algorithm::{Algorithm, Built, Context};
use crate::algorithms::exchange::{self, DEFAULT_WINDOW, ahead, behind, recv_all, send_all};
use crate::schedule::Builder;

/// All at once, in the order that is fastest on a node.
pub(super) const DIRECT: Algorithm<Args> = Algorithm {
    name: "direct",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |cx, args| {
        let all_bytes = args.input.len as f64;
        cx.model.posting(all_bytes, all_bytes).filter(|_| !args.in_place()).unwrap_or_else(|| cost(cx, args, 0))
    },
    build: |cx, args, builder| {
        if args.in_place() {
            exchange::swaps(cx, builder, 0, |_, peer| args.received(peer));
        } else {
            exchange::direct(cx, builder, |_, peer| args.sent(peer), |_, peer| args.received(peer));
        }
        Ok(())
    },
    ..Algorithm::GENERAL
};

/// All at once, every receive before any send.
pub(super) const LINEAR: Algorithm<Args> = Algorithm {
    name: "linear",
    unfit: |_, args| args.in_place().then_some("cannot work in place"),
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |cx, args| cost(cx, args, 0),
    build: |cx, args, builder| {
        exchange::windowed(cx, builder, 0, |_, peer| args.sent(peer), |_, peer| args.received(peer));
        Ok(())
    },
};

/// In batches of a throttle's width, each rank starting with its own neighbours.
pub(super) const PERMUTED: Algorithm<Args> = Algorithm {
    name: "permuted",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |cx, args| cost(cx, args, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
    build: |cx, args, builder| batches(cx, args, builder, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
    ..Algorithm::GENERAL
};

/// One send and one receive at a time.
pub(super) const PAIRWISE: Algorithm<Args> = Algorithm {
    name: "pairwise",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |cx, args| cost(cx, args, 1),
    build: |cx, args, builder| batches(cx, args, builder, 1),
    ..Algorithm::GENERAL
};

fn cost(cx: &Context, args: &Args, window: usize) -> f64 {
    let own = if args.in_place() { 0.0 } else { cx.model.copy(args.block_bytes as f64) };
    exchange::cost(cx, args.block_bytes, window) + own
}

fn batches(cx: &Context, args: &Args, builder: &mut Builder, throttle: usize) -> Built {
    if args.in_place() {
        exchange::swaps(cx, builder, throttle, |_, peer| args.received(peer));
        return Ok(());
    }
    let width = if throttle == 0 { cx.ranks } else { throttle };
    let (mut sources, mut targets) = (behind(cx.rank, cx.ranks), ahead(cx.rank, cx.ranks));
    for _ in 0..(cx.ranks - 1).div_ceil(width) {
        builder.fence();
        recv_all(builder, sources.by_ref().take(width), 0, 0, |_, peer| args.received(peer));
        send_all(builder, targets.by_ref().take(width), 0, 0, |_, peer| args.sent(peer));
    }
    builder.copy(args.sent(cx.rank), args.received(cx.rank));
    Ok(())
}
