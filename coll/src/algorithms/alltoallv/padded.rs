//! Alltoallv of small blocks by the alltoall algorithms that combine messages.
//!
//! A rank that forwards a block does not know its length, so every block travels in a slot of the caller's stated
//! largest size, behind its [`Length`]. Scratch starts with a slot for each rank and then a slot from each; the
//! executor writes the lengths in the first and checks those in the second.
//!
//! Cost: that of an alltoall of slots, two more copies of each block, and scratch for 2 P more slots.

use super::{Args, PADDED};
use crate::algorithm::{Algorithm, AlgorithmId, Built, Context};
use crate::algorithms::alltoall::{bruck, hierarchical};
use crate::call::product;
use crate::schedule::{Builder, Range};

/// The bytes of a block, little-endian at the front of its slot.
pub(crate) type Length = u32;

pub(super) const HIERARCHICAL: Algorithm<Args> = Algorithm {
    name: "hierarchical",
    unfit,
    over_budget: |cx, args| hierarchical::over_budget(cx, slot_bytes(args.largest_block_bytes), 2.0),
    cost: |cx, args| hierarchical::cost(cx, slot_bytes(args.largest_block_bytes)) + copies(cx, args),
    build: |cx, args, builder| {
        build(cx, args, builder, |builder, bytes, from, into| {
            hierarchical::build(
                cx,
                builder,
                bytes,
                |_, peer| from.block(peer, bytes),
                |_, peer| into.block(peer, bytes),
            )
        })
    },
};

pub(super) const BRUCK: Algorithm<Args> = Algorithm {
    name: "bruck",
    unfit,
    over_budget: |cx, args| bruck::over_budget(cx, slot_bytes(args.largest_block_bytes), 2.0),
    cost: |cx, args| bruck::choose(cx, slot_bytes(args.largest_block_bytes)).1 + copies(cx, args),
    build: |cx, args, builder| {
        build(cx, args, builder, |builder, bytes, from, into| {
            bruck::build(cx, builder, bytes, |_, peer| from.block(peer, bytes), |_, peer| into.block(peer, bytes))
        })
    },
};

fn unfit(_: &Context, args: &Args) -> Option<&'static str> {
    match args.largest_block_bytes.map(Length::try_from) {
        None => Some("needs a bound on the largest block"),
        Some(bound) => bound.err().map(|_| "cannot carry blocks of 4 GiB"),
    }
}

fn slot_bytes(largest_block_bytes: Option<usize>) -> usize {
    largest_block_bytes.unwrap_or(0).saturating_add(size_of::<Length>())
}

/// The length of a slot, if `algorithm` is one of these.
pub(crate) fn padded_slot_bytes(algorithm: AlgorithmId, largest_block_bytes: Option<usize>) -> Option<usize> {
    PADDED.contains(&usize::from(algorithm.number)).then(|| slot_bytes(largest_block_bytes))
}

fn copies(cx: &Context, args: &Args) -> f64 {
    2.0 * cx.model.ranks * cx.model.copy(slot_bytes(args.largest_block_bytes) as f64)
}

/// `exchange` lists an alltoall of slots of some length, from one range into another.
fn build(
    cx: &Context,
    args: &Args,
    builder: &mut Builder,
    exchange: impl FnOnce(&mut Builder, usize, Range, Range) -> Built,
) -> Built {
    // Empty blocks need no copies, so other counts may need more steps and edges.
    builder.reserve(32 * cx.ranks + 64);
    let slot_bytes = slot_bytes(args.largest_block_bytes);
    let slots = builder.scratch(product(2 * cx.ranks, slot_bytes)?)?;
    let [outgoing, incoming] = [0, 1].map(|half| slots.block(half, slots.len / 2));
    let within = |slots: Range, peer, block: Range| slots.block(peer, slot_bytes).part(size_of::<Length>(), block.len);
    for peer in 0..cx.ranks {
        let block = builder.block(args.send, peer);
        builder.copy(block, within(outgoing, peer, block));
    }
    builder.fence();
    exchange(builder, slot_bytes, outgoing, incoming)?;
    builder.fence();
    for peer in 0..cx.ranks {
        let block = builder.block(args.recv, peer);
        builder.copy(within(incoming, peer, block), block);
    }
    Ok(())
}
