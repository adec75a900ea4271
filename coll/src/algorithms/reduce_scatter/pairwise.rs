//! Reduce-scatter in which each rank sends every other its share, and reduces its own as the inputs arrive.
//!
//! Cost: P - 1 messages a rank, each element sent once and never widened. No scratch, or one share of wide partial
//! results; an ordered reduction keeps up to log2 P shares.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::{Interval, Operand, ReduceBuilder, Side, Values};
use crate::call::PlanError;
use crate::schedule::Form;

pub(crate) const PAIRWISE: Algorithm<Args> = Algorithm {
    name: "pairwise",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |_, Args { sizes, .. }| {
        let peers = sizes.model.ranks - 1.0;
        sizes.model.all_pairs(sizes.share)
            + sizes.in_turn(peers, sizes.share)
            + peers * sizes.reduce(sizes.share * sizes.widening)
    },
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let (rank, ranks) = (out.cx.rank, out.cx.ranks);
    let share = |peer| args.input.at(args.partition.share(peer));
    if out.traits.ordered {
        let peers = (1..ranks.next_power_of_two()).map(|step| rank ^ step).filter(|&peer| peer < ranks);
        peers.for_each(|peer| out.send(peer, share(peer).range));
        let mut tree = Tree { input: share(rank), output: args.output, stack: Vec::new() };
        return tree.reduce(out, 0..ranks, 0).map(drop);
    }
    ahead(rank, ranks).for_each(|peer| out.send(peer, share(peer).range));
    let incoming = behind(rank, ranks).map(|peer| (Operand::From(peer, Form::Element), Side::Right));
    out.fold(Operand::Here(share(rank)), incoming, args.output)
}

/// Reduces one share by the ordered tree.
struct Tree {
    input: Values,
    output: Values,
    /// Where subtrees wait for their siblings.
    stack: Vec<Values>,
}

impl Tree {
    /// Reduces the inputs of `ranks`, using the stack from `depth` on.
    fn reduce(&mut self, out: &mut ReduceBuilder, ranks: Interval, depth: usize) -> Result<Operand, PlanError> {
        let rank = out.cx.rank;
        if ranks.len() == 1 {
            let own = ranks.start == rank;
            return Ok(if own { Operand::Here(self.input) } else { Operand::From(ranks.start, Form::Element) });
        }
        // Taking first the half that this rank's bit names makes ranks meet in pairs, where they would otherwise all
        // wait for rank 0. It also uses the own input first, so that the output can be the foot of the stack.
        let half = ranks.len().next_power_of_two() / 2;
        let (left, right) = (ranks.start..ranks.start + half, ranks.start + half..ranks.end);
        let (first, second) = if rank & half == 0 { (left, right) } else { (right, left) };
        let side = Side::of(second.start, first.start);
        let first = self.reduce(out, first, depth)?;
        let second = self.reduce(out, second, depth + 1)?;
        let into = if ranks.len() == out.cx.ranks { self.output } else { self.slot(out, depth)? };
        out.combine(first, second, side, into)?;
        Ok(Operand::Here(into))
    }

    fn slot(&mut self, out: &mut ReduceBuilder, depth: usize) -> Result<Values, PlanError> {
        while self.stack.len() <= depth {
            let spare = self.stack.is_empty().then_some(self.output);
            self.stack.push(out.place(self.output.positions(), Form::Partial, spare)?);
        }
        Ok(self.stack[depth])
    }
}
