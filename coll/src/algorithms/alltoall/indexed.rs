//! The exchange in which rank `i` of a node talks only to rank `i` of each other node, whatever the size of its blocks.
//!
//! A block first goes through shared memory to its *relay*, the rank of its own node that has its destination's index,
//! and from there across the network into its place. Pairs of nodes take turns, and within a turn, pairs of ranks.
//! Long blocks travel in chunks through a ring of slots, so the copies run behind the network. Every rank lists its
//! messages in that one order, so the first unfinished one of the job can always proceed, in place or not.
//!
//! Cost, with N nodes of K ranks: K (N - 1) connections a node. Each byte crosses the network once, and all but one
//! block in K take a copy first. Scratch: at most 16 MiB, and room for two blocks if long ones have gaps.

use crate::algorithm::{Built, Context};
use crate::algorithms::exchange::{self, BlockOf, DEFAULT_WINDOW};
use crate::call::PlanError;
use crate::schedule::{Builder, Range};

const CHUNK_BYTES: usize = 512 << 10;
const SLOTS: usize = 32;
/// A chunk takes four steps of a rank: as its source, twice as its relay, and as its destination.
const STEPS_IN_FLIGHT: usize = 2 * SLOTS;
/// The part of a relay's time that shows beside the network's.
const EXPOSED_PART: f64 = 0.25;
/// The tags of this algorithm are the multiples of this, from 1 on, and leave room for a phase's own.
pub(crate) const TAG_STEP: u32 = 4;
const TAG_LIMIT: usize = 1 << 23;

pub(crate) fn cost(cx: &Context, block_bytes: usize) -> f64 {
    let far = cx.model.ranks - cx.model.widest;
    exchange::cost(cx, block_bytes, DEFAULT_WINDOW)
        + cx.model.copy(block_bytes as f64)
        + EXPOSED_PART * cx.model.node(far, far * block_bytes as f64)
}

/// A rank of this node and one of another, by their positions, in whose blocks this rank has a part.
struct Pair {
    node: usize,
    near: usize,
    far: usize,
    /// Of the block from the near rank to the far one.
    bytes: usize,
}

/// Exchanges all blocks. `relayed(position, peer)` is the length of what a rank of this node sends to `peer`, and is
/// asked only of this rank's relays.
pub(crate) fn build(
    cx: &Context,
    builder: &mut Builder,
    in_place: bool,
    from: impl BlockOf,
    into: impl BlockOf,
    relayed: impl Fn(usize, usize) -> usize,
) -> Built {
    let (home, me) = (cx.layout.node_of(cx.rank), cx.layout.local_rank(cx.rank));
    let if_near = |peer, block| if cx.layout.node_of(peer) == home { block } else { Range::EMPTY };
    exchange::straight(
        cx,
        builder,
        in_place,
        0,
        |b, peer| if_near(peer, from(b, peer)),
        |b, peer| if_near(peer, into(b, peer)),
    );

    let local = cx.layout.ranks_on(home);
    let pairs = pairs(cx, |near, peer| if near == me { from(builder, peer).len } else { relayed(near, peer) });
    let passes = |pair: &&Pair| pair.far % local.len() == me && (pair.near != me || in_place);
    let slot_bytes = pairs.iter().filter(passes).map(|pair| pair.bytes.min(CHUNK_BYTES)).max().unwrap_or(0);
    let (slots, mut used) = (builder.scratch(SLOTS * slot_bytes)?, 0);
    let mut next_slot = |len| {
        used += 1;
        slots.block((used - 1) % SLOTS, slot_bytes).part(0, len)
    };
    // A block with gaps cannot be cut, so a long one is packed first, or unpacked last.
    let needs_packing = |block: &Range| block.shape.is_some() && block.len > CHUNK_BYTES;
    let blocks = (0..cx.ranks).flat_map(|peer| [from(builder, peer), into(builder, peer)]);
    let packed_bytes = blocks.filter(needs_packing).map(|block| block.len).max().unwrap_or(0);
    let packed = [builder.scratch(packed_bytes)?, builder.scratch(packed_bytes)?];

    let first = builder.steps().len();
    for &Pair { node, near, far, bytes } in &pairs {
        let (theirs, relay) = (cx.layout.ranks_on(node), far % local.len());
        let peer = theirs[far];
        if near != me {
            for (index, len) in chunks(bytes) {
                let (slot, tag) = (next_slot(len), tag(builder.next_tag(local[near], true) as usize)?);
                builder.recv(local[near], tag, slot);
                builder.send(peer, chunk_tag(near, local.len(), index, bytes)?, slot);
            }
            continue;
        }
        let blocks = [from(builder, peer), into(builder, peer)];
        let [sent, received] = [0, 1].map(|side| {
            if needs_packing(&blocks[side]) { packed[side].part(0, blocks[side].len) } else { blocks[side] }
        });
        builder.copy(blocks[0], sent);
        for index in 0..sent.len.max(received.len).div_ceil(CHUNK_BYTES) {
            match chunk(sent, index) {
                None => {}
                Some(chunk) if relay != me => {
                    let tag = tag(builder.next_tag(local[relay], false) as usize)?;
                    builder.send(local[relay], tag, chunk);
                }
                Some(chunk) => {
                    // In place, two ranks that each waited for their send to end could never begin to receive.
                    let slot = if in_place { next_slot(chunk.len) } else { chunk };
                    builder.copy(chunk, slot);
                    builder.send(peer, chunk_tag(me, local.len(), index, sent.len)?, slot);
                }
            }
            if let Some(chunk) = chunk(received, index) {
                builder.recv(theirs[me % theirs.len()], chunk_tag(far, theirs.len(), index, received.len)?, chunk);
            }
        }
        builder.copy(received, blocks[1]);
    }
    builder.window(first, STEPS_IN_FLIGHT);
    Ok(())
}

/// In the order that all ranks share. Nodes that add up to the turn meet, and so do their ranks.
fn pairs(cx: &Context, bytes: impl Fn(usize, usize) -> usize) -> Vec<Pair> {
    let (home, me, nodes) = (cx.layout.node_of(cx.rank), cx.layout.local_rank(cx.rank), cx.layout.node_count());
    let (width, mut pairs) = (cx.layout.ranks_on(home).len(), Vec::new());
    for node in (0..nodes).map(|turn| (turn + nodes - home) % nodes).filter(|&node| node != home) {
        let (theirs, first) = (cx.layout.ranks_on(node), pairs.len());
        for (far, &peer) in theirs.iter().enumerate() {
            let sources = if far % width == me { 0..width } else { me..me + 1 };
            pairs.extend(sources.map(|near| Pair { node, near, far, bytes: bytes(near, peer) }));
        }
        let widest = width.max(theirs.len());
        pairs[first..].sort_unstable_by_key(|pair| {
            ((pair.near + pair.far) % widest, if home < node { pair.near } else { pair.far })
        });
    }
    pairs
}

/// The index and the length of each chunk of a block.
fn chunks(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..bytes).step_by(CHUNK_BYTES).map(move |start| CHUNK_BYTES.min(bytes - start)).enumerate()
}

fn chunk(block: Range, index: usize) -> Option<Range> {
    let start = index * CHUNK_BYTES;
    (start < block.len)
        .then(|| if block.len <= CHUNK_BYTES { block } else { block.part(start, CHUNK_BYTES.min(block.len - start)) })
}

/// It names the block's source and marks its last chunk, so that ranks which disagree on lengths never mix blocks up.
fn chunk_tag(source: usize, sources: usize, index: usize, bytes: usize) -> Result<u32, PlanError> {
    tag(2 * (index * sources + source) + usize::from(bytes - index * CHUNK_BYTES <= CHUNK_BYTES))
}

fn tag(number: usize) -> Result<u32, PlanError> {
    let tag = (number + 1) * TAG_STEP as usize;
    let why = "the blocks are too long to be relayed; send them in several calls";
    if tag < TAG_LIMIT { Ok(tag as u32) } else { Err(PlanError::Invalid(why)) }
}
