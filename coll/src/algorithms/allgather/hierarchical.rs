//! Allgather in which each share enters each node once: the mirror image of the hierarchical reduce-scatter.
//!
//! The K ranks of a node each collect a slice of the vector from its owners, and send it to the rest of the node.
//!
//! Cost: one message to each node and P / K received, then K - 1 within the node. Exactly N - 1 vectors cross the
//! network. No scratch, unless the caller's blocks are scattered: then a vector.

use super::{Gatherer, Spread};
use crate::algorithms::vector::{Flow, Group, Load};

pub(crate) struct Hierarchical;

impl Gatherer for Hierarchical {
    const NAME: &str = "hierarchical";
    const JOINS_SHARES: bool = true;

    fn cost(load: &Load) -> f64 {
        load.two_levels(1.0)
    }

    fn build(flow: &mut Flow, spread: &Spread) {
        let (cx, cuts) = (flow.cx, spread.cuts);
        let (node, home, nodes) = (Group::node(cx), cx.layout.node_of(cx.rank), cx.layout.node_count());
        for ranks in (1..=nodes).map(|step| cx.layout.ranks_on((home + step) % nodes)) {
            match ranks[cuts.slice_of(cx.rank, ranks.len())] {
                peer if peer == cx.rank => spread.place_own(flow),
                peer => spread.send(flow, peer, spread.own),
            }
        }
        for owner in cuts.ranks_in(node.own, node.size()).filter(|&owner| owner != cx.rank) {
            spread.recv(flow, owner, spread.share(flow, owner));
        }
        let slice = |steps| spread.run(cuts.shares(cuts.ranks_in((node.own + steps) % node.size(), node.size())));
        let own = slice(0);
        (1..node.size()).for_each(|steps| spread.send(flow, node.ahead(steps), own));
        (1..node.size()).rev().for_each(|steps| spread.recv(flow, node.ahead(steps), slice(steps)));
    }
}
