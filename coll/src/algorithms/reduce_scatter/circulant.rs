//! Reduce-scatter on a circulant graph, after Träff (arXiv 2410.14234).
//!
//! A rank holds partial results for itself and the ranks after it, round the circle. In each round it hands the
//! farther half of them to the first rank that they are for.
//!
//! Cost: ceil(log2 P) rounds for any P, and P - 1 shares sent. Scratch: half a vector. It cannot keep rank order.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{Interval, Operand, ReduceBuilder, Side, Values, unless_ordered};
use crate::schedule::Form;

/// For each round, how many shares a rank holds before it and after it.
fn rounds(ranks: usize) -> impl Iterator<Item = (usize, usize)> {
    let before = std::iter::successors(Some(ranks), |held| Some(held.div_ceil(2)));
    before.take_while(|&held| held > 1).map(|held| (held, held.div_ceil(2)))
}

pub(crate) const CIRCULANT: Algorithm<Args> = Algorithm {
    name: "circulant",
    unfit: |_, args| unless_ordered(args.sizes.traits),
    cost: |_, Args { sizes, .. }| {
        let round = |(before, after): (usize, usize)| {
            let bytes = sizes.shares((before - after) as f64);
            let sent = if before == sizes.ranks { bytes } else { bytes * sizes.widening };
            sizes.model.flat(1.0, sent) + sizes.reduce(bytes * sizes.widening)
        };
        rounds(sizes.ranks).map(round).sum::<f64>() + sizes.scratch(sizes.vector / 2.0 * sizes.widening)
    },
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let (rank, ranks, partition) = (out.cx.rank, out.cx.ranks, &args.partition);
    // Positions here count from this rank's share, round the circle.
    let turned = |shares: usize| partition.around(rank, shares).iter().map(Interval::len).sum::<usize>();
    let output = Values::within(args.output.range, 0..turned(1), Form::Element, out.traits);
    let held = if ranks == 2 { output } else { out.place(0..turned(ranks.div_ceil(2)), Form::Partial, None)? };
    for (before, after) in rounds(ranks) {
        let (target, source) = ((rank + after) % ranks, (rank + ranks - after) % ranks);
        let reduced = turned(before - after);
        if before < ranks {
            out.send(target, held.at(turned(after)..turned(before)).range);
            let (own, incoming) = (held.at(0..reduced), Operand::From(source, Form::Partial));
            out.combine(Operand::Here(own), incoming, Side::Left, if after == 1 { output } else { own })?;
            continue;
        }
        // The input is not turned, so the first round takes two messages where it wraps.
        for run in partition.around(target, before - after) {
            out.send(target, args.input.at(run).range);
        }
        let mut done = 0;
        for run in partition.around(rank, before - after) {
            let into = held.at(done..done + run.len());
            done += run.len();
            out.combine(Operand::Here(args.input.at(run)), Operand::From(source, Form::Element), Side::Left, into)?;
        }
        if !ranks.is_multiple_of(2) {
            let unpaired = args.input.at(partition.share((rank + after - 1) % ranks));
            out.deliver(Operand::Here(unpaired), held.at(reduced..turned(after)))?;
        }
    }
    Ok(())
}
