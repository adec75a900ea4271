//! Allgather in which each share enters each node once: the mirror image of the hierarchical reduce-scatter.
//!
//! The K ranks of a node each collect a slice of the vector from its owners, and send it to the rest of the node.
//!
//! Cost: one message to each node and P / K received, then K - 1 within the node. Exactly N - 1 vectors cross the
//! network. No scratch, unless the caller's blocks are scattered: then a vector.

use super::{AllgatherAlgorithm, Spread};
use crate::algorithms::vector::{CostInput, RankOrder, ReduceBuilder};

pub(crate) struct Hierarchical;

impl AllgatherAlgorithm for Hierarchical {
    const NAME: &str = "hierarchical";
    const JOINS_SHARES: bool = true;

    fn cost(sizes: &CostInput) -> f64 {
        sizes.two_levels(1.0)
    }

    fn build(out: &mut ReduceBuilder, spread: &Spread) {
        let (cx, partition) = (out.cx, spread.partition);
        let (node, home, nodes) = (RankOrder::node(cx), cx.layout.node_of(cx.rank), cx.layout.node_count());
        for ranks in (1..=nodes).map(|step| cx.layout.ranks_on((home + step) % nodes)) {
            match ranks[partition.slice_of(cx.rank, ranks.len())] {
                peer if peer == cx.rank => spread.place_own(out),
                peer => spread.send(out, peer, spread.own),
            }
        }
        for owner in partition.ranks_in(node.own, node.size()).filter(|&owner| owner != cx.rank) {
            spread.recv(out, owner, spread.share(out, owner));
        }
        let slice =
            |steps| spread.run(partition.shares(partition.ranks_in((node.own + steps) % node.size(), node.size())));
        let own = slice(0);
        (1..node.size()).for_each(|steps| spread.send(out, node.ahead(steps), own));
        (1..node.size()).rev().for_each(|steps| spread.recv(out, node.ahead(steps), slice(steps)));
    }
}
