//! Allgather in which each share travels once round a ring, which passes through each node once.
//!
//! Cost: P - 1 rounds of one share. About one vector leaves each node. No scratch.

use super::{Gatherer, Spread};
use crate::algorithms::vector::{Flow, Group, Load};

pub(crate) struct Ring;

impl Gatherer for Ring {
    const NAME: &str = "ring";
    const JOINS_SHARES: bool = false;

    fn cost(load: &Load) -> f64 {
        (load.model.ranks - 1.0) * load.ring_step(load.share)
    }

    fn build(flow: &mut Flow, spread: &Spread) {
        if spread.holder == Some(flow.cx.rank) {
            return;
        }
        let ring = Group::node_by_node(flow.cx, spread.holder);
        let (next, previous) = (ring.ahead(1), ring.behind(1));
        let mut outgoing = spread.own;
        for round in 1..ring.size() {
            flow.send(next, outgoing);
            outgoing = spread.share(flow, ring.behind(round));
            flow.recv(previous, outgoing);
        }
        spread.place_own(flow);
    }
}
