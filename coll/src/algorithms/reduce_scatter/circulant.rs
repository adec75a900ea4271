//! Reduce-scatter on a circulant graph, after Träff (arXiv 2410.14234).
//!
//! A rank holds partial results for itself and the ranks after it, round the circle. In each round it hands the
//! farther half of them to the first rank that they are for.
//!
//! Cost: ceil(log2 P) rounds for any P, and P - 1 shares sent. Scratch: half a vector. It cannot keep rank order.

use super::{Scatterer, Task};
use crate::algorithms::vector::{Built, Flow, Interval, Load, Operand, Side, Values};
use crate::schedule::Form;

pub(crate) struct Circulant;

/// For each round, how many shares a rank holds before it and after it.
fn rounds(ranks: usize) -> impl Iterator<Item = (usize, usize)> {
    let before = std::iter::successors(Some(ranks), |held| Some(held.div_ceil(2)));
    before.take_while(|&held| held > 1).map(|held| (held, held.div_ceil(2)))
}

impl Scatterer for Circulant {
    const NAME: &str = "circulant";
    const KEEPS_ORDER: bool = false;

    fn cost(load: &Load) -> f64 {
        let round = |(before, after): (usize, usize)| {
            let bytes = load.shares((before - after) as f64);
            let sent = if before == load.ranks { bytes } else { bytes * load.widening };
            load.model.flat(1.0, sent) + load.reduce(bytes * load.widening)
        };
        rounds(load.ranks).map(round).sum::<f64>() + load.scratch(load.vector / 2.0 * load.widening)
    }

    fn build_for_several(flow: &mut Flow, task: &Task) -> Built {
        let (rank, ranks, cuts) = (flow.cx.rank, flow.cx.ranks, task.cuts);
        // Positions here count from this rank's share, round the circle.
        let turned = |shares: usize| cuts.around(rank, shares).iter().map(Interval::len).sum::<usize>();
        let output = Values::within(task.output.range, 0..turned(1), Form::Element, flow.traits);
        let held = if ranks == 2 { output } else { flow.place(0..turned(ranks.div_ceil(2)), Form::Partial, None)? };
        for (before, after) in rounds(ranks) {
            let (target, source) = ((rank + after) % ranks, (rank + ranks - after) % ranks);
            let reduced = turned(before - after);
            if before < ranks {
                flow.send(target, held.at(turned(after)..turned(before)).range);
                let (own, incoming) = (held.at(0..reduced), Operand::From(source, Form::Partial));
                flow.combine(Operand::Here(own), incoming, Side::Left, if after == 1 { output } else { own })?;
                continue;
            }
            // The input is not turned, so the first round takes two messages where it wraps.
            for run in cuts.around(target, before - after) {
                flow.send(target, task.input.at(run).range);
            }
            let mut done = 0;
            for run in cuts.around(rank, before - after) {
                let into = held.at(done..done + run.len());
                done += run.len();
                flow.combine(
                    Operand::Here(task.input.at(run)),
                    Operand::From(source, Form::Element),
                    Side::Left,
                    into,
                )?;
            }
            if !ranks.is_multiple_of(2) {
                let unpaired = task.input.at(cuts.share((rank + after - 1) % ranks));
                flow.deliver(Operand::Here(unpaired), held.at(reduced..turned(after)))?;
            }
        }
        Ok(())
    }
}
