//! Reduce: its arguments and its algorithms.
//!
//! `binomial` sends whole vectors up the ordered tree: ceil(log2 P) rounds, and a vector of scratch on ranks that
//! have children. The others are the reduce-scatter of their name and then a gather, so that no rank moves more
//! than two vectors.

use super::reduce_scatter::{Circulant, Halving, Hierarchical, Pairwise, ReduceScatterAlgorithm, Ring, Task};
use super::rooted::Relay;
use super::vector::{Binomial, CostInput, Operand, Partition, RankOrder, ReduceBuilder, Side, Values, distances};
use crate::call::ReductionTraits;
use crate::schedule::Form;
use crate::select::{Algorithm, AlgorithmId, Context, Family, PlanError, Selector};

pub(crate) struct Args {
    partition: Partition,
    sizes: CostInput,
    root: usize,
    input: Values,
    /// The root alone has it.
    output: Option<Values>,
}

pub(crate) struct Reduce;

impl Family for Reduce {
    type Args<'a> = Args;
    const ALGORITHMS: &'static [Algorithm<Self>] = &[
        BINOMIAL,
        scatter_then_gather::<Pairwise>(),
        scatter_then_gather::<Ring>(),
        scatter_then_gather::<Circulant>(),
        scatter_then_gather::<Halving>(),
        scatter_then_gather::<Hierarchical>(),
    ];
}

const BINOMIAL: Algorithm<Reduce> = Algorithm {
    name: "binomial",
    unfit: |_, _| None,
    cost: |_, Args { sizes, .. }| tree_cost(sizes, sizes.traits.ordered) * sizes.tree_share(),
    build: |cx, args, builder| {
        let out = &mut ReduceBuilder::new(cx, builder, args.sizes.traits);
        let tree = Binomial::new(&RankOrder::all(cx, out.traits.ordered), args.root);
        let form = if tree.parent.is_some() { Form::Partial } else { Form::Element };
        let held = up_tree(out, &tree, args.input, form, args.output)?;
        builder.copy(held.range, args.output.unwrap_or(held).range);
        Ok(())
    },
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

const fn scatter_then_gather<S: ReduceScatterAlgorithm>() -> Algorithm<Reduce> {
    Algorithm {
        name: S::NAME,
        unfit: |_, args| S::unfit(args.sizes.traits),
        cost: |_, Args { sizes, .. }| S::cost(sizes) + sizes.scratch(sizes.share) + Relay::cheapest(sizes).cost(sizes),
        build: |cx, Args { partition, sizes, root, input, output }, builder| {
            let out = &mut ReduceBuilder::new(cx, builder, sizes.traits);
            let share = out.place(partition.share(cx.rank), Form::Element, *output)?;
            S::build(out, &Task { partition, input: *input, output: share, spare: *output })?;
            Relay::cheapest(sizes).gather(out, partition, *root, output.map(|output| output.range), share.range)
        },
    }
}

pub(crate) fn plan(
    cx: &Context,
    count: usize,
    root: usize,
    traits: ReductionTraits,
    in_place: bool,
    selector: &mut Selector,
) -> Result<AlgorithmId, PlanError> {
    let [input, output] = Values::input_and_output(count, in_place && cx.rank == root, traits)?;
    let (partition, output) = (Partition::even(count, cx.ranks), (cx.rank == root).then_some(output));
    selector.run::<Reduce>(cx, &Args { sizes: CostInput::new(cx, &partition, traits), partition, root, input, output })
}
