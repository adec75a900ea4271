//! The patterns in which every rank trades a block straight with every other. Empty blocks are skipped.
//!
//! Each lists its messages in an order that all ranks share, so the first unfinished message of the job can
//! always proceed, whatever the window.

use crate::algorithm::Context;
use crate::schedule::{Builder, Range};

/// Peers in flight where the user sets no throttle and an algorithm wants one.
pub(crate) const DEFAULT_WINDOW: usize = 32;

/// The block for a peer.
pub(crate) trait BlockOf: Fn(&Builder, usize) -> Range {}
impl<F: Fn(&Builder, usize) -> Range> BlockOf for F {}

/// The ranks after `rank`, around the ring.
pub(crate) fn ahead(rank: usize, ranks: usize) -> impl Iterator<Item = usize> + Clone {
    (rank + 1..ranks).chain(0..rank)
}

/// The ranks before `rank`, around the ring, nearest first.
pub(crate) fn behind(rank: usize, ranks: usize) -> impl Iterator<Item = usize> + Clone {
    (0..rank).rev().chain((rank + 1..ranks).rev())
}

/// Sends each of `peers` its block, with at most `window` in flight (0 for all).
pub(crate) fn send_all(
    builder: &mut Builder,
    peers: impl Iterator<Item = usize>,
    tag: u32,
    window: usize,
    from: impl BlockOf,
) {
    let first = builder.steps().len();
    for peer in peers {
        let block = from(builder, peer);
        if block.len > 0 {
            builder.send(peer, tag, block);
        }
    }
    builder.window(first, window);
}

/// Receives each of `peers`' block, with at most `window` in flight (0 for all).
pub(crate) fn recv_all(
    builder: &mut Builder,
    peers: impl Iterator<Item = usize>,
    tag: u32,
    window: usize,
    into: impl BlockOf,
) {
    let first = builder.steps().len();
    for peer in peers {
        let block = into(builder, peer);
        if block.len > 0 {
            builder.recv(peer, tag, block);
        }
    }
    builder.window(first, window);
}

/// Everything at once. Receives from other nodes come first, since their grants have far to go; then the sends,
/// so that the node's ranks have work at once; then their receives; and the own block while all is in flight.
pub(crate) fn direct(cx: &Context, builder: &mut Builder, from: impl BlockOf, into: impl BlockOf) {
    let near = |peer: &usize| cx.layout.node_of(*peer) == cx.layout.node_of(cx.rank);
    if cx.layout.node_count() > 1 {
        recv_all(builder, behind(cx.rank, cx.ranks).filter(|peer| !near(peer)), 0, 0, &into);
    }
    send_all(builder, ahead(cx.rank, cx.ranks), 0, 0, &from);
    recv_all(builder, behind(cx.rank, cx.ranks).filter(near), 0, 0, &into);
    builder.copy(from(builder, cx.rank), into(builder, cx.rank));
}

/// Receives, then sends, each through a sliding `window` (0 for all), then the own block.
pub(crate) fn windowed(cx: &Context, builder: &mut Builder, window: usize, from: impl BlockOf, into: impl BlockOf) {
    recv_all(builder, behind(cx.rank, cx.ranks), 0, window, &into);
    send_all(builder, ahead(cx.rank, cx.ranks), 0, window, &from);
    builder.copy(from(builder, cx.rank), into(builder, cx.rank));
}

/// Swaps in place, `window` rounds at a time (0 for all). In round `r` the ranks that add up to `r` modulo their
/// number meet, so the pairs of a round are disjoint and every rank sits out just one round.
pub(crate) fn swaps(cx: &Context, builder: &mut Builder, window: usize, block: impl BlockOf) {
    let first = builder.steps().len();
    let start = cx.ranks - cx.rank;
    for peer in (start..cx.ranks).chain(0..start) {
        let range = block(builder, peer);
        if peer != cx.rank && range.len > 0 {
            builder.swap(peer, 0, range);
        }
    }
    builder.window(first, window);
}

/// Whichever of the patterns suits, with at most `window` peers in flight (0 for all).
pub(crate) fn straight(
    cx: &Context,
    builder: &mut Builder,
    in_place: bool,
    window: usize,
    from: impl BlockOf,
    into: impl BlockOf,
) {
    match window {
        _ if in_place => swaps(cx, builder, window, into),
        1.. if window < cx.ranks - 1 => windowed(cx, builder, window, from, into),
        _ => direct(cx, builder, from, into),
    }
}

/// The mean `cost` of a small and a large block, unless the blocks have a `bound`: no rank knows all the counts.
pub(crate) fn expected_cost(bound: Option<usize>, cost: impl Fn(usize) -> f64) -> f64 {
    bound.map_or_else(|| (cost(8) + cost(64 << 10)) / 2.0, &cost)
}

/// What the model charges for trading `block_bytes` with every rank through `window` (0 for all).
pub(crate) fn cost(cx: &Context, block_bytes: usize, window: usize) -> f64 {
    let peers = cx.ranks - 1;
    let width = if window == 0 { peers } else { window.min(peers) };
    let waits = if width < peers { (peers.div_ceil(width) - 1) as f64 * cx.model.latency() } else { 0.0 };
    // Many large transfers at once crowd the receiver's link and caches: a tenth more, past the default window.
    let crowding = if width > DEFAULT_WINDOW { 1.1 } else { 1.0 };
    cx.model.all_pairs(block_bytes as f64 * crowding) + waits
}
