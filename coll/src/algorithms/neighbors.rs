//! The exchange with a rank's neighbours in a grid or a graph: one message for each block, all at once.
//!
//! Empty blocks are sent too: only so can two neighbours find that they disagree on a length.
//!
//! Cost: one round, no scratch.

use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::call::{BlockLayout, Neighbors, PlanError};
use crate::schedule::{Buffer, Builder, Range};

/// A block, with its peer and its tag.
type Edge = (usize, u32, Range);

pub(crate) struct Args {
    sent: Vec<Edge>,
    received: Vec<Edge>,
}

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[Algorithm {
    name: "direct",
    // Neither the edges nor their lengths are known to all ranks.
    cost: |cx, _| cx.model.flat(1.0, 0.0),
    build,
    ..Algorithm::GENERAL
}];

fn build(cx: &Context, Args { sent, received }: &Args, builder: &mut Builder) -> Built {
    let remote = |edge: &&Edge| cx.layout.node_of(edge.0) != cx.layout.node_of(cx.rank);
    let own = |edge: &&Edge| edge.0 == cx.rank;
    received.iter().filter(remote).for_each(|&(peer, tag, into)| _ = builder.recv(peer, tag, into));
    sent.iter().filter(|edge| !own(edge)).for_each(|&(peer, tag, from)| _ = builder.send(peer, tag, from));
    let near = received.iter().filter(|edge| !own(edge) && !remote(edge));
    near.for_each(|&(peer, tag, into)| _ = builder.recv(peer, tag, into));
    let unpaired = PlanError::Invalid("this rank is its own source and its own destination unequally often");
    if sent.iter().filter(own).count() != received.iter().filter(own).count() {
        return Err(unpaired);
    }
    for &(_, tag, from) in sent.iter().filter(own) {
        let &(.., into) = received.iter().filter(own).find(|edge| edge.1 == tag).ok_or(unpaired.clone())?;
        if from.len != into.len {
            return Err(PlanError::OwnBlock { sent_bytes: from.len, expected_bytes: into.len });
        }
        builder.copy(from, into);
    }
    Ok(())
}

pub(crate) fn plan(
    cx: &Context,
    neighbors: &Neighbors,
    [send, recv]: [&BlockLayout; 2],
    in_place: bool,
    selector: &mut Selector,
) -> Planned {
    let builder = &mut *selector.builder;
    let mut edges = |buffer, blocks, peers: &[usize]| {
        let (table, incoming) = (builder.unchecked_blocks(buffer, blocks, peers.len())?.0, buffer == Buffer::Recv);
        let mut edges = Vec::with_capacity(peers.len());
        for (index, &peer) in peers.iter().enumerate().filter(|&(_, &peer)| peer != Neighbors::NONE) {
            if peer >= cx.ranks {
                return Err(PlanError::Neighbor { neighbor: peer, ranks: cx.ranks });
            }
            let tag =
                if neighbors.grid { index as u32 ^ u32::from(incoming) } else { builder.next_tag(peer, incoming) };
            let block = builder.block(table, index);
            edges.push((peer, tag, if in_place { Range { buffer: Buffer::Recv, ..block } } else { block }));
        }
        Ok(edges)
    };
    let sent = edges(Buffer::Send, send, neighbors.destinations)?;
    let received = edges(Buffer::Recv, recv, neighbors.sources)?;
    let listed = |peers: &[usize], edge: usize| {
        (0..peers.len()).filter(|&index| peers[index] != Neighbors::NONE).nth(edge).unwrap_or(edge)
    };
    let blocks = || received.iter().map(|edge| edge.2);
    let table = builder.table(blocks());
    if let Some(pair) = builder.overlap(table) {
        let [first, second] = pair.map(|edge| neighbors.sources[listed(neighbors.sources, edge)]);
        return Err(PlanError::Overlap { first, second });
    }
    for (edge, &(.., block)) in sent.iter().enumerate().filter(|_| in_place) {
        let table = builder.table(blocks().chain([block]));
        if let Some([other, _]) = builder.overlap(table) {
            let (sent, received) = (listed(neighbors.destinations, edge), listed(neighbors.sources, other));
            return Err(PlanError::SentAndReceived { sent, received });
        }
    }
    // The faces of a box interleave, and a receive that waited for a send on that account could wait for ever.
    builder.assume_disjoint();
    selector.run(ALGORITHMS, cx, &Args { sent, received })
}
