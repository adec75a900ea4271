//! Alltoallv by one message for each block that is not empty, all at once or through a sliding window.
//!
//! Cost: at most P - 1 messages a rank, each byte sent once, no scratch.

use super::Args;
use crate::algorithm::{Algorithm, Context};
use crate::algorithms::alltoallv_inplace::ASSUMED_BLOCK_BYTES;
use crate::algorithms::exchange::{self, DEFAULT_WINDOW};

pub(super) const LINEAR: Algorithm<Args> = Algorithm {
    name: "linear",
    unfit: |_, _| None,
    cost: |cx, args| cost(cx, args, 0),
    build: |cx, args, builder| {
        exchange::direct(cx, builder, |b, peer| b.block(args.send, peer), |b, peer| b.block(args.recv, peer));
        Ok(())
    },
};

pub(super) const WINDOWED: Algorithm<Args> = Algorithm {
    name: "windowed",
    unfit: |_, _| None,
    cost: |cx, args| cost(cx, args, cx.throttle.unwrap_or(DEFAULT_WINDOW)),
    build: |cx, args, builder| {
        let window = cx.throttle.unwrap_or(DEFAULT_WINDOW);
        exchange::windowed(cx, builder, window, |b, peer| b.block(args.send, peer), |b, peer| b.block(args.recv, peer));
        Ok(())
    },
};

fn cost(cx: &Context, args: &Args, window: usize) -> f64 {
    let block_bytes = args.largest_block_bytes.unwrap_or(ASSUMED_BLOCK_BYTES);
    exchange::cost(cx, block_bytes, window) + cx.model.copy(block_bytes as f64)
}
