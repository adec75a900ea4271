//! Allgather after Bruck: a rank holds the shares of itself and the ranks after it, and doubles them each round.
//!
//! Cost: ceil(log2 P) rounds for any P, of one message or, where the shares wrap round, two. Each share is received
//! once, in its place. No scratch, unless the caller's blocks are scattered: then a vector.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{ReduceBuilder, distances};

pub(crate) const BRUCK: Algorithm<Args> = Algorithm {
    name: "bruck",
    cost: |_, Args { sizes, .. }| {
        let round = |held: usize| {
            let shares = held.min(sizes.ranks - held) as f64;
            sizes.model.flat(shares.min(2.0), sizes.shares(shares))
        };
        // Relayed data is read again, where a direct send reads one share that stays in the cache.
        distances(sizes.ranks).map(round).sum::<f64>() + sizes.scratch(sizes.vector / 2.0)
    },
    build: |cx, args, builder| args.joined(&mut ReduceBuilder::new(cx, builder), build),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let (rank, ranks) = (out.cx.rank, out.cx.ranks);
    args.place_own(out);
    for held in distances(ranks) {
        let (target, source, shares) = ((rank + ranks - held) % ranks, (rank + held) % ranks, held.min(ranks - held));
        for run in args.partition.around(rank, shares) {
            args.send(out, target, args.run(run));
        }
        for run in args.partition.around(source, shares) {
            args.recv(out, source, args.run(run));
        }
    }
    Ok(())
}
