//! Allgather after Bruck: a rank holds the shares of itself and the ranks after it, and doubles them each round.
//!
//! Cost: ceil(log2 P) rounds for any P, of one message or, where the shares wrap round, two. Each share is received
//! once, in its place. No scratch, unless the caller's blocks are scattered: then a vector.

use super::{AllgatherAlgorithm, Spread};
use crate::algorithms::vector::{CostInput, ReduceBuilder, distances};

pub(crate) struct Bruck;

impl AllgatherAlgorithm for Bruck {
    const NAME: &str = "bruck";
    const JOINS_SHARES: bool = true;

    fn cost(sizes: &CostInput) -> f64 {
        let round = |held: usize| {
            let shares = held.min(sizes.ranks - held) as f64;
            sizes.model.flat(shares.min(2.0), sizes.shares(shares))
        };
        // Relayed data is read again, where a direct send reads one share that stays in the cache.
        distances(sizes.ranks).map(round).sum::<f64>() + sizes.scratch(sizes.vector / 2.0)
    }

    fn build(out: &mut ReduceBuilder, spread: &Spread) {
        let (rank, ranks) = (out.cx.rank, out.cx.ranks);
        spread.place_own(out);
        for held in distances(ranks) {
            let (target, source, shares) =
                ((rank + ranks - held) % ranks, (rank + held) % ranks, held.min(ranks - held));
            for run in spread.partition.around(rank, shares) {
                spread.send(out, target, spread.run(run));
            }
            for run in spread.partition.around(source, shares) {
                spread.recv(out, source, spread.run(run));
            }
        }
    }
}
