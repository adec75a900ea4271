//! Reduce-scatter that reduces the whole vector up the ordered tree to rank 0, and scatters it down again.
//!
//! Cost: 2 ceil(log2 P) rounds but only 2 (P - 1) messages in all, of which the first half hold a whole vector.
//! Scratch: a vector on the ranks that have children, unless the caller's buffer serves.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{Binomial, RankOrder, ReduceBuilder};
use crate::algorithms::{reduce, rooted};
use crate::schedule::Form;

pub(crate) const BINOMIAL: Algorithm<Args> = Algorithm {
    name: "binomial",
    cost: |_, Args { sizes, .. }| reduce::tree_cost(sizes, true) + rooted::Relay::Binomial.cost(sizes),
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let tree = Binomial::new(&RankOrder::all(out.cx, true), 0);
    let form = if tree.parent.is_some() { Form::Partial } else { Form::Element };
    let held = reduce::up_tree(out, &tree, args.input, form, args.spare)?;
    // The result comes down through the same bytes.
    let whole = (!tree.children.is_empty()).then_some(held.range);
    rooted::Relay::Binomial.scatter(out, &args.partition, 0, whole, args.output.range)
}
