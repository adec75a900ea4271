//! Allgather after Bruck: a rank holds the shares of itself and the ranks after it, and doubles them each round.
//!
//! Cost: ceil(log2 P) rounds for any P, of one message or, where the shares wrap round, two. Each share is received
//! once, in its place. No scratch, unless the caller's blocks are scattered: then a vector.

use super::{Gatherer, Spread};
use crate::algorithms::vector::{Flow, Load, distances};

pub(crate) struct Bruck;

impl Gatherer for Bruck {
    const NAME: &str = "bruck";
    const JOINS_SHARES: bool = true;

    fn cost(load: &Load) -> f64 {
        let round = |held: usize| {
            let shares = held.min(load.ranks - held) as f64;
            load.model.flat(shares.min(2.0), load.shares(shares))
        };
        // Relayed data is read again, where a direct send reads one share that stays in the cache.
        distances(load.ranks).map(round).sum::<f64>() + load.scratch(load.vector / 2.0)
    }

    fn build(flow: &mut Flow, spread: &Spread) {
        let (rank, ranks) = (flow.cx.rank, flow.cx.ranks);
        spread.place_own(flow);
        for held in distances(ranks) {
            let (target, source, shares) =
                ((rank + ranks - held) % ranks, (rank + held) % ranks, held.min(ranks - held));
            for run in spread.cuts.around(rank, shares) {
                spread.send(flow, target, spread.run(run));
            }
            for run in spread.cuts.around(source, shares) {
                spread.recv(flow, source, spread.run(run));
            }
        }
    }
}
