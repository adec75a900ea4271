//! Allgather in which each rank sends its share to every other, all at once.
//!
//! Cost: one round of P - 1 messages a rank. No scratch.

use super::{AllgatherAlgorithm, Spread};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::{CostInput, ReduceBuilder};

pub(crate) struct Direct;

impl AllgatherAlgorithm for Direct {
    const NAME: &str = "direct";
    const JOINS_SHARES: bool = false;

    fn cost(sizes: &CostInput) -> f64 {
        sizes.model.all_pairs(sizes.share)
    }

    fn build(out: &mut ReduceBuilder, spread: &Spread) {
        let (rank, ranks) = (out.cx.rank, out.cx.ranks);
        ahead(rank, ranks).for_each(|peer| spread.send(out, peer, spread.own));
        behind(rank, ranks).for_each(|peer| spread.recv(out, peer, spread.share(out, peer)));
        spread.place_own(out);
    }
}
