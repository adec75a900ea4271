//! The alltoall that sends one message between each pair of nodes.
//!
//! Every other node has an *agent* on this one. A node's ranks hand their blocks for it to that agent, which trades
//! with its counterpart and hands out what it gets. Agents are spaced evenly over a node's ranks, and so over its
//! NICs. Blocks within a node go straight. It suits small blocks, on any layout, in place or not.
//!
//! Cost, with N nodes of K ranks: 3 rounds; N (N - 1) network messages in the job; each byte crosses the network at
//! most once. Scratch is P blocks, and on an agent 2 K^2 more for each node it serves.

use super::slots::{Slots, pack, unpack};
use crate::algorithm::{Built, Context};
use crate::algorithms::exchange::{BlockOf, ahead, recv_all, send_all};
use crate::call::product;
use crate::schedule::{Builder, Range};

const GATHER: u32 = 0;
const TRADE: u32 = 1;
const SPREAD: u32 = 2;
const WITHIN: u32 = 3;

pub(crate) fn cost(cx: &Context, slot_bytes: usize) -> f64 {
    let (model, slot) = (&cx.model, slot_bytes as f64);
    let others = model.nodes - 1.0;
    let agents = others.min(model.widest);
    let served = (others / model.narrowest).ceil();
    let agent_bytes = served * model.widest * model.widest * slot;
    let near = model.widest - 1.0;
    2.0 * model.node(near, agent_bytes)
        + model.network(served, agent_bytes, agents)
        + model.node(near, near * slot)
        + 2.0 * model.ranks * model.copy(slot)
}

/// The caller takes `more` slots of scratch for each rank.
pub(crate) fn over_budget(cx: &Context, slot_bytes: usize, more: f64) -> Option<&'static str> {
    let model = &cx.model;
    let served = ((model.nodes - 1.0) / model.narrowest).ceil();
    model.over_scratch(((1.0 + more) * model.ranks + 2.0 * served * model.widest * model.widest) * slot_bytes as f64)
}

/// The position among the ranks of `node` of its agent for `other`. It never falls as `other` goes round the ring.
fn agent(cx: &Context, node: usize, other: usize) -> usize {
    let nodes = cx.layout.node_count();
    (other + nodes - node - 1) % nodes * cx.layout.ranks_on(node).len() / (nodes - 1)
}

/// Calls `visit` with each agent of `node` and the slots of the ranks that it serves: the first, and how many.
fn for_each_agent(cx: &Context, node: usize, mut visit: impl FnMut(usize, usize, usize)) {
    let mut others = ahead(node, cx.layout.node_count()).peekable();
    let mut first = 0;
    while let Some(position) = others.peek().map(|&other| agent(cx, node, other)) {
        let served = std::iter::from_fn(|| others.next_if(|&other| agent(cx, node, other) == position));
        let count = served.map(|other| cx.layout.ranks_on(other).len()).sum();
        visit(cx.layout.ranks_on(node)[position], first, count);
        first += count;
    }
}

/// Exchanges blocks of at most `slot_bytes`.
pub(crate) fn build(
    cx: &Context,
    builder: &mut Builder,
    slot_bytes: usize,
    from: impl BlockOf,
    into: impl BlockOf,
) -> Built {
    if slot_bytes == 0 {
        return Ok(());
    }
    let node = cx.layout.node_of(cx.rank);
    let local = cx.layout.ranks_on(node);
    let remote = || ahead(node, cx.layout.node_count()).flat_map(|other| cx.layout.ranks_on(other).iter().copied());
    // First the blocks for all remote ranks, then those from them.
    let own = Slots { range: builder.scratch(product(cx.ranks - local.len(), slot_bytes)?)?, slot_bytes };
    pack(builder, own, remote(), &from);
    let mut served = Range::EMPTY;
    for_each_agent(cx, node, |agent, first, count| {
        if agent == cx.rank {
            served = own.run(first, count);
        } else {
            builder.send(agent, GATHER, own.run(first, count));
        }
    });
    if served.len > 0 {
        serve(cx, builder, Slots { range: served, slot_bytes })?;
    }
    within_node(cx, builder, &from, &into);
    for_each_agent(cx, node, |agent, first, count| {
        if agent != cx.rank {
            builder.recv(agent, SPREAD, own.run(first, count));
        }
    });
    unpack(builder, own, remote(), &into);
    Ok(())
}

/// An agent's work. `own` has a slot for each remote rank that it serves.
fn serve(cx: &Context, builder: &mut Builder, own: Slots) -> Built {
    let (node, me) = (cx.layout.node_of(cx.rank), cx.layout.local_rank(cx.rank));
    let local = cx.layout.ranks_on(node);
    let (remote, all_bytes) = (own.range.len / own.slot_bytes, product(own.range.len, local.len())?);
    // In both, a row is a source and a column a destination.
    let outgoing = Slots { range: builder.scratch(all_bytes)?, ..own };
    let incoming = Slots { range: builder.scratch(all_bytes)?, ..own };
    for position in ahead(me, local.len()) {
        builder.recv(local[position], GATHER, outgoing.run(position * remote, remote));
    }
    builder.copy(own.range, outgoing.run(me * remote, remote));
    let mut first = 0;
    for other in ahead(node, cx.layout.node_count()).filter(|&other| agent(cx, node, other) == me) {
        let theirs = cx.layout.ranks_on(other);
        let peer = theirs[agent(cx, other, node)];
        builder.recv(peer, TRADE, incoming.run(first * local.len(), theirs.len() * local.len()));
        let blocks = outgoing.columns(builder, first, theirs.len(), local.len(), remote)?;
        builder.send(peer, TRADE, blocks);
        first += theirs.len();
    }
    for position in ahead(me, local.len()) {
        let blocks = incoming.columns(builder, position, 1, remote, local.len())?;
        builder.send(local[position], SPREAD, blocks);
    }
    let blocks = incoming.columns(builder, me, 1, remote, local.len())?;
    builder.copy(blocks, own.range);
    Ok(())
}

fn within_node(cx: &Context, builder: &mut Builder, from: impl BlockOf, into: impl BlockOf) {
    let local = cx.layout.ranks_on(cx.layout.node_of(cx.rank));
    let peers = ahead(cx.layout.local_rank(cx.rank), local.len()).map(|position| local[position]);
    let (own_from, own_into) = (from(builder, cx.rank), into(builder, cx.rank));
    if own_from.len > 0 && own_from == own_into {
        for peer in peers {
            builder.swap(peer, WITHIN, into(builder, peer));
        }
    } else {
        send_all(builder, peers.clone(), WITHIN, 0, from);
        recv_all(builder, peers, WITHIN, 0, into);
        builder.copy(own_from, own_into);
    }
}
