//! Allgather in which each share travels once round a ring, which passes through each node once.
//!
//! Cost: P - 1 rounds of one share. About one vector leaves each node. No scratch.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{RankOrder, ReduceBuilder};

pub(crate) const RING: Algorithm<Args> = Algorithm {
    name: "ring",
    cost: |_, Args { sizes, .. }| (sizes.model.ranks - 1.0) * sizes.ring_step(sizes.share),
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    if args.holder == Some(out.cx.rank) {
        return Ok(());
    }
    let ring = RankOrder::node_by_node(out.cx, args.holder);
    let (next, previous) = (ring.ahead(1), ring.behind(1));
    let mut outgoing = args.own(out);
    for round in 1..ring.size() {
        out.send(next, outgoing);
        outgoing = args.share(out, ring.behind(round));
        out.recv(previous, outgoing);
    }
    args.place_own(out);
    Ok(())
}
