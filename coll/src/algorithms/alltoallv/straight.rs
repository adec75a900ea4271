//! Alltoallv by one message for each block that is not empty, all at once or through a sliding window.
//!
//! Cost: at most P - 1 messages a rank, each byte sent once, no scratch.

use super::Args;
use crate::algorithm::{Algorithm, Context};
use crate::algorithms::exchange::{self, DEFAULT_WINDOW};

pub(super) const LINEAR: Algorithm<Args> = Algorithm {
    name: "linear",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |cx, args| cost(cx, args, 0),
    build: |cx, args, builder| {
        exchange::direct(cx, builder, |b, peer| b.block(args.send, peer), |b, peer| b.block(args.recv, peer));
        Ok(())
    },
    ..Algorithm::GENERAL
};

pub(super) const WINDOWED: Algorithm<Args> = Algorithm {
    name: "windowed",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |cx, args| cost(cx, args, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
    build: |cx, args, builder| {
        let window = cx.throttle.unwrap_or(DEFAULT_WINDOW);
        exchange::windowed(cx, builder, window, |b, peer| b.block(args.send, peer), |b, peer| b.block(args.recv, peer));
        Ok(())
    },
    ..Algorithm::GENERAL
};

fn cost(cx: &Context, args: &Args, window: usize) -> f64 {
    exchange::expected_cost(args.largest_block_bytes, |bytes| {
        // A posting of uneven parts has a table of them.
        let all_bytes = cx.model.ranks * (bytes as f64 + 4.0);
        let messages = || exchange::cost(cx, bytes, window) + cx.model.copy(bytes as f64);
        cx.model.posting(all_bytes, all_bytes).unwrap_or_else(messages)
    })
}
