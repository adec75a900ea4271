//! Reduce-scatter in which each rank sends every other its share, and reduces its own as the inputs arrive.
//!
//! Cost: P - 1 messages a rank, each element sent once and never widened. No scratch, or one share of wide partial
//! results; an ordered reduction keeps up to log2 P shares.

use super::{ReduceScatterAlgorithm, Task};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::{Built, CostInput, Interval, Operand, ReduceBuilder, Side, Values};
use crate::schedule::Form;
use crate::select::PlanError;

pub(crate) struct Pairwise;

impl ReduceScatterAlgorithm for Pairwise {
    const NAME: &str = "pairwise";
    const KEEPS_ORDER: bool = true;

    fn cost(sizes: &CostInput) -> f64 {
        let peers = sizes.model.ranks - 1.0;
        sizes.model.all_pairs(sizes.share)
            + sizes.in_turn(peers, sizes.share)
            + peers * sizes.reduce(sizes.share * sizes.widening)
    }

    fn build_for_several(out: &mut ReduceBuilder, task: &Task) -> Built {
        let (rank, ranks) = (out.cx.rank, out.cx.ranks);
        let share = |peer| task.input.at(task.partition.share(peer));
        if out.traits.ordered {
            let peers = (1..ranks.next_power_of_two()).map(|step| rank ^ step).filter(|&peer| peer < ranks);
            peers.for_each(|peer| out.send(peer, share(peer).range));
            let mut tree = Tree { input: share(rank), output: task.output, stack: Vec::new() };
            return tree.reduce(out, 0..ranks, 0).map(drop);
        }
        ahead(rank, ranks).for_each(|peer| out.send(peer, share(peer).range));
        let incoming = behind(rank, ranks).map(|peer| (Operand::From(peer, Form::Element), Side::Right));
        out.fold(Operand::Here(share(rank)), incoming, task.output)
    }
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
