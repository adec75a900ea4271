//! Allgather in which each share enters each node, package, NUMA node and cache once, [tier by tier](Tiers): the
//! mirror image of the nested reduce-scatter.
//!
//! Cost: a round for each tier, with at most seven peers. No scratch, unless the caller's blocks are scattered: then
//! a vector.

use super::Args;
use crate::algorithm::{Algorithm, Context};
use crate::algorithms::vector::{CostInput, Deal, Interval, ReduceBuilder, Tiers};
use crate::schedule::Range;

pub(crate) const NESTED: Algorithm<Args> = Algorithm {
    name: "nested",
    cost: |cx, args| cost(cx, &args.sizes, Deal::ByRank),
    build: |cx, args, builder| {
        args.joined(&mut ReduceBuilder::new(cx, builder), |out, args| {
            args.place_own(out);
            build(out, &Tiers::new(out.cx, &args.partition, Deal::ByRank), None, |positions| args.run(positions));
            Ok(())
        })
    },
    ..Algorithm::GENERAL
};

pub(crate) fn cost(cx: &Context, sizes: &CostInput, deal: Deal) -> f64 {
    // Relayed data is read again, where a direct send reads one share that stays in the cache.
    Tiers::cost(cx, sizes, deal, 1.0, |_, _| 0.0) + sizes.scratch(sizes.share)
}

/// Spreads what the ranks hold at the top. The groups that have `root` hold the vector already.
pub(crate) fn build(
    out: &mut ReduceBuilder,
    Tiers(views): &Tiers,
    root: Option<usize>,
    place: impl Fn(Interval) -> Range,
) {
    for view in views.iter().rev() {
        let served = view.child_with(root);
        for stretch in &view.stretches {
            let range = place(stretch.positions.clone());
            if stretch.holder == view.own {
                view.siblings()
                    .filter(|&child| Some(child) != served)
                    .for_each(|child| out.send(view.rank(child, stretch), range));
            } else if Some(view.own) != served {
                out.recv(view.rank(stretch.holder, stretch), range);
            }
        }
    }
}
