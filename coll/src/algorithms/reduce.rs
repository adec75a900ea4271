//! Reduce: its arguments and its algorithms.
//!
//! `binomial` sends whole vectors up the ordered tree: ceil(log2 P) rounds, and a vector of scratch on ranks that
//! have children. The others are the reduce-scatter of their name and then a gather, so that no rank moves more
//! than two vectors.

use super::reduce_scatter::{self, CIRCULANT, HALVING, HIERARCHICAL, PAIRWISE, RING};
use super::rooted::Relay;
use super::vector::{Binomial, CostInput, Operand, Partition, RankOrder, ReduceBuilder, Side, Values, distances};
use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::call::{PlanError, ReductionTraits};
use crate::schedule::{Builder, Form};

pub(crate) struct Args {
    /// Its `spare` is the output, which the root alone has. The share has no place yet.
    scatter: reduce_scatter::Args,
    root: usize,
}

macro_rules! scatter_then_gather {
    ($scatter:expr) => {
        Algorithm {
            name: $scatter.name,
            unfit: |cx, args| ($scatter.unfit)(cx, &args.scatter),
            over_budget: |cx, args| ($scatter.over_budget)(cx, &args.scatter),
            cost: |cx, Args { scatter: scatter @ reduce_scatter::Args { sizes, .. }, .. }| {
                ($scatter.cost)(cx, scatter) + sizes.scratch(sizes.share) + Relay::cheapest(sizes).cost(sizes)
            },
            build: |cx, args, builder| scatter_then_gather(&$scatter, cx, args, builder),
        }
    };
}

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[
    BINOMIAL,
    scatter_then_gather!(PAIRWISE),
    scatter_then_gather!(RING),
    scatter_then_gather!(CIRCULANT),
    scatter_then_gather!(HALVING),
    scatter_then_gather!(HIERARCHICAL),
];

const BINOMIAL: Algorithm<Args> = Algorithm {
    name: "binomial",
    cost: |_, Args { scatter, .. }| {
        tree_cost(&scatter.sizes, scatter.sizes.traits.ordered) * scatter.sizes.tree_share()
    },
    build: |cx, args, builder| {
        let out = &mut ReduceBuilder::new(cx, builder);
        let tree = Binomial::new(&RankOrder::all(cx, out.traits.ordered), args.root);
        let form = if tree.parent.is_some() { Form::Partial } else { Form::Element };
        let held = up_tree(out, &tree, args.scatter.input, form, args.scatter.spare)?;
        builder.copy(held.range, args.scatter.spare.unwrap_or(held).range);
        Ok(())
    },
    ..Algorithm::GENERAL
};

/// The time of [`up_tree`] over all ranks.
pub(super) fn tree_cost(sizes: &CostInput, in_rank_order: bool) -> f64 {
    let partials = sizes.vector * sizes.widening;
    sizes.tree(in_rank_order, |ranks| if ranks > 1.0 { partials } else { sizes.vector })
        + distances(sizes.ranks).count() as f64 * sizes.reduce(partials)
}

/// Reduces `input` with what the children send, in `form` and in `spare` if that suits, and sends that to the parent.
/// Returns what this rank then holds, which without children is `input`.
pub(super) fn up_tree(
    out: &mut ReduceBuilder,
    tree: &Binomial,
    input: Values,
    form: Form,
    spare: Option<Values>,
) -> Result<Values, PlanError> {
    let mut held = input;
    if !tree.children.is_empty() {
        held = out.place(input.positions(), form, spare)?;
        let operands = tree.children.iter().map(|(child, run)| {
            let form = if run.len() == 1 { Form::Element } else { Form::Partial };
            (Operand::From(*child, form), Side::of(run.start, tree.own))
        });
        out.fold(Operand::Here(input), operands, held)?;
    }
    if let Some(parent) = tree.parent {
        out.send(parent, held.range);
    }
    Ok(held)
}

fn scatter_then_gather(
    first: &Algorithm<reduce_scatter::Args>,
    cx: &Context,
    args: &Args,
    builder: &mut Builder,
) -> Built {
    let reduce_scatter::Args { partition, sizes, spare, .. } = &args.scatter;
    let output = ReduceBuilder::new(cx, builder).place(partition.share(cx.rank), Form::Element, *spare)?;
    reduce_scatter::build(first, cx, &reduce_scatter::Args { output, ..args.scatter.clone() }, builder)?;
    let whole = spare.map(|whole| whole.range);
    Relay::cheapest(sizes).gather(&mut ReduceBuilder::new(cx, builder), partition, args.root, whole, output.range)
}

pub(crate) fn plan(
    cx: &Context,
    count: usize,
    root: usize,
    traits: ReductionTraits,
    in_place: bool,
    selector: &mut Selector,
) -> Planned {
    let [input, output] = Values::input_and_output(count, in_place && cx.rank == root, traits)?;
    let (partition, spare) = (Partition::even(count, cx.ranks), (cx.rank == root).then_some(output));
    let scatter =
        reduce_scatter::Args { sizes: CostInput::new(cx, &partition, traits), partition, input, output, spare };
    selector.run(ALGORITHMS, cx, &Args { scatter, root })
}
