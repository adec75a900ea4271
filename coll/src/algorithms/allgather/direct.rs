//! Allgather in which each rank sends its share to every other, all at once.
//!
//! Cost: one round of P - 1 messages a rank. No scratch. On a wide node, small shares are written once, to a board.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::ReduceBuilder;

pub(crate) const DIRECT: Algorithm<Args> = Algorithm {
    name: "direct",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |_, Args { sizes, .. }| {
        sizes.model.posting(sizes.share, sizes.vector).unwrap_or_else(|| sizes.model.all_pairs(sizes.share))
    },
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let (rank, ranks) = (out.cx.rank, out.cx.ranks);
    ahead(rank, ranks).for_each(|peer| args.send(out, peer, args.own(out)));
    behind(rank, ranks).for_each(|peer| args.recv(out, peer, args.share(out, peer)));
    args.place_own(out);
    Ok(())
}
