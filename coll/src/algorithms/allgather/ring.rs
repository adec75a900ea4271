//! Allgather in which each share travels once round a ring, which passes through each node once.
//!
//! Cost: P - 1 rounds of one share. About one vector leaves each node. No scratch.

use super::{AllgatherAlgorithm, Spread};
use crate::algorithms::vector::{CostInput, RankOrder, ReduceBuilder};

pub(crate) struct Ring;

impl AllgatherAlgorithm for Ring {
    const NAME: &str = "ring";
    const JOINS_SHARES: bool = false;

    fn cost(sizes: &CostInput) -> f64 {
        (sizes.model.ranks - 1.0) * sizes.ring_step(sizes.share)
    }

    fn build(out: &mut ReduceBuilder, spread: &Spread) {
        if spread.holder == Some(out.cx.rank) {
            return;
        }
        let ring = RankOrder::node_by_node(out.cx, spread.holder);
        let (next, previous) = (ring.ahead(1), ring.behind(1));
        let mut outgoing = spread.own;
        for round in 1..ring.size() {
            out.send(next, outgoing);
            outgoing = spread.share(out, ring.behind(round));
            out.recv(previous, outgoing);
        }
        spread.place_own(out);
    }
}
