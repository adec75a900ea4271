//! Allgather in which each rank sends its share to every other, all at once.
//!
//! Cost: one round of P - 1 messages a rank. No scratch.

use super::{Gatherer, Spread};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::{Flow, Load};

pub(crate) struct Direct;

impl Gatherer for Direct {
    const NAME: &str = "direct";
    const JOINS_SHARES: bool = false;

    fn cost(load: &Load) -> f64 {
        load.model.all_pairs(load.share)
    }

    fn build(flow: &mut Flow, spread: &Spread) {
        let (rank, ranks) = (flow.cx.rank, flow.cx.ranks);
        ahead(rank, ranks).for_each(|peer| spread.send(flow, peer, spread.own));
        behind(rank, ranks).for_each(|peer| spread.recv(flow, peer, spread.share(flow, peer)));
        spread.place_own(flow);
    }
}
