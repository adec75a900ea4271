//! Allgather in which each share enters each node once: the mirror image of the hierarchical reduce-scatter.
//!
//! The K ranks of a node each collect a slice of the vector from its owners, and send it to the rest of the node.
//!
//! Cost: one message to each node and P / K received, then K - 1 within the node. Exactly N - 1 vectors cross the
//! network. No scratch, unless the caller's blocks are scattered: then a vector.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{RankOrder, ReduceBuilder};

pub(crate) const HIERARCHICAL: Algorithm<Args> = Algorithm {
    name: "hierarchical",
    over_budget: |_, args| args.sizes.over_two_levels(),
    cost: |_, Args { sizes, .. }| sizes.two_levels(1.0),
    build: |cx, args, builder| args.joined(&mut ReduceBuilder::new(cx, builder), build),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let (cx, partition) = (out.cx, &args.partition);
    let (node, home, nodes) = (RankOrder::node(cx), cx.layout.node_of(cx.rank), cx.layout.node_count());
    for ranks in (1..=nodes).map(|step| cx.layout.ranks_on((home + step) % nodes)) {
        match ranks[partition.slice_of(cx.rank, ranks.len())] {
            peer if peer == cx.rank => args.place_own(out),
            peer => args.send(out, peer, args.own(out)),
        }
    }
    for owner in partition.ranks_in(node.own, node.size()).filter(|&owner| owner != cx.rank) {
        args.recv(out, owner, args.share(out, owner));
    }
    let slice = |steps| args.run(partition.shares(partition.ranks_in((node.own + steps) % node.size(), node.size())));
    let own = slice(0);
    (1..node.size()).for_each(|steps| args.send(out, node.ahead(steps), own));
    (1..node.size()).rev().for_each(|steps| args.recv(out, node.ahead(steps), slice(steps)));
    Ok(())
}
