//! Reduce-scatter in which each share travels once round a ring, which passes through each node once.
//!
//! Cost: P - 1 rounds of one share. About one vector leaves each node, while its ranks work. Scratch: two shares,
//! or none where the caller's buffer can hold partial results. It cannot keep rank order.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{Operand, RankOrder, ReduceBuilder, Side, unless_ordered};
use crate::schedule::Form;

pub(crate) const RING: Algorithm<Args> = Algorithm {
    name: "ring",
    unfit: |_, args| unless_ordered(args.sizes.traits),
    cost: |_, Args { sizes, .. }| {
        let round = |bytes| sizes.ring_step(bytes) + sizes.reduce(sizes.share * sizes.widening);
        let later = (sizes.model.ranks - 2.0).max(0.0);
        round(sizes.share) + later * round(sizes.share * sizes.widening) + sizes.scratch(later.min(2.0) * sizes.share)
    },
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let ring = RankOrder::node_by_node(out.cx, None);
    let (next, previous) = (ring.ahead(1), ring.behind(1));
    let spare = args.spare.and_then(|spare| spare.recast(Form::Partial, out.traits));
    // One is being sent while the other is filled.
    let mut rooms = [None; 2];
    let mut outgoing = args.input.at(args.partition.share(previous));
    for round in 2..=ring.size() {
        let share = args.partition.share(ring.behind(round));
        let into = if round == ring.size() {
            args.output
        } else if let Some(spare) = spare {
            spare.at(share.clone())
        } else {
            out.reuse(&mut rooms[round % 2], args.partition.largest(), share.clone(), Form::Partial)?
        };
        out.send(next, outgoing.range);
        let incoming = Operand::From(previous, outgoing.form);
        out.combine(Operand::Here(args.input.at(share)), incoming, Side::Left, into)?;
        outgoing = into;
    }
    Ok(())
}
