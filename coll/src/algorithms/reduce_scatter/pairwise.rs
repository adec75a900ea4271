//! Reduce-scatter in which each rank sends every other its share, and reduces its own as the inputs arrive.
//!
//! Cost: P - 1 messages a rank, each element sent once and never widened. No scratch, or one share of wide partial
//! results; an ordered reduction keeps up to log2 P shares.

use super::{Scatterer, Task};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::{Built, Flow, Interval, Load, Operand, Side, Values};
use crate::plan::PlanError;
use crate::schedule::Form;

pub(crate) struct Pairwise;

impl Scatterer for Pairwise {
    const NAME: &str = "pairwise";
    const KEEPS_ORDER: bool = true;

    fn cost(load: &Load) -> f64 {
        let peers = load.model.ranks - 1.0;
        load.model.all_pairs(load.share)
            + load.in_turn(peers, load.share)
            + peers * load.reduce(load.share * load.widening)
    }

    fn build_for_several(flow: &mut Flow, task: &Task) -> Built {
        let (rank, ranks) = (flow.cx.rank, flow.cx.ranks);
        let share = |peer| task.input.at(task.cuts.share(peer));
        if flow.traits.ordered {
            let peers = (1..ranks.next_power_of_two()).map(|step| rank ^ step).filter(|&peer| peer < ranks);
            peers.for_each(|peer| flow.send(peer, share(peer).range));
            let mut tree = Tree { input: share(rank), output: task.output, stack: Vec::new() };
            return tree.reduce(flow, 0..ranks, 0).map(drop);
        }
        ahead(rank, ranks).for_each(|peer| flow.send(peer, share(peer).range));
        let incoming = behind(rank, ranks).map(|peer| (Operand::From(peer, Form::Element), Side::Right));
        flow.fold(Operand::Here(share(rank)), incoming, task.output)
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
    fn reduce(&mut self, flow: &mut Flow, ranks: Interval, depth: usize) -> Result<Operand, PlanError> {
        let rank = flow.cx.rank;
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
        let first = self.reduce(flow, first, depth)?;
        let second = self.reduce(flow, second, depth + 1)?;
        let into = if ranks.len() == flow.cx.ranks { self.output } else { self.slot(flow, depth)? };
        flow.combine(first, second, side, into)?;
        Ok(Operand::Here(into))
    }

    fn slot(&mut self, flow: &mut Flow, depth: usize) -> Result<Values, PlanError> {
        while self.stack.len() <= depth {
            let spare = self.stack.is_empty().then_some(self.output);
            self.stack.push(flow.place(self.output.positions(), Form::Partial, spare)?);
        }
        Ok(self.stack[depth])
    }
}
