//! Reduce: its arguments and its algorithms.
//!
//! `binomial` sends whole vectors up the ordered tree: ceil(log2 P) rounds, and a vector of scratch on ranks that
//! have children. The others are the reduce-scatter of their name and then a gather, so that no rank moves more
//! than two vectors.

use super::reduce_scatter::{Circulant, Halving, Hierarchical, Pairwise, Ring, Scatterer, Task};
use super::rooted::Route;
use super::vector::{Binomial, Cuts, Flow, Group, Load, Operand, Side, Values, distances};
use crate::call::ReductionTraits;
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector};
use crate::schedule::Form;

pub(crate) struct Args {
    cuts: Cuts,
    load: Load,
    root: usize,
    input: Values,
    /// The root alone has it.
    output: Option<Values>,
}

pub(crate) struct Reduce;

impl Family for Reduce {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] = &[
        BINOMIAL,
        scatter_then_gather::<Pairwise>(),
        scatter_then_gather::<Ring>(),
        scatter_then_gather::<Circulant>(),
        scatter_then_gather::<Halving>(),
        scatter_then_gather::<Hierarchical>(),
    ];
}

const BINOMIAL: Method<Reduce> = Method {
    name: "binomial",
    unfit: |_, _| None,
    cost: |_, Args { load, .. }| tree_cost(load, load.traits.ordered) * load.tree_share(),
    build: |cx, args, builder| {
        let flow = &mut Flow::new(cx, builder, args.load.traits);
        let tree = Binomial::new(&Group::all(cx, flow.traits.ordered), args.root);
        let form = if tree.parent.is_some() { Form::Partial } else { Form::Element };
        let held = up_tree(flow, &tree, args.input, form, args.output)?;
        builder.copy(held.range, args.output.unwrap_or(held).range);
        Ok(())
    },
};

/// The time of [`up_tree`] over all ranks.
pub(super) fn tree_cost(load: &Load, in_rank_order: bool) -> f64 {
    let partials = load.vector * load.widening;
    load.tree(in_rank_order, |ranks| if ranks > 1.0 { partials } else { load.vector })
        + distances(load.ranks).count() as f64 * load.reduce(partials)
}

/// Reduces `input` with what the children send, in `form` and in `spare` if that suits, and sends that to the parent.
/// Returns what this rank then holds, which without children is `input`.
pub(super) fn up_tree(
    flow: &mut Flow,
    tree: &Binomial,
    input: Values,
    form: Form,
    spare: Option<Values>,
) -> Result<Values, PlanError> {
    let mut held = input;
    if !tree.children.is_empty() {
        held = flow.place(input.positions(), form, spare)?;
        let operands = tree.children.iter().map(|(child, run)| {
            let form = if run.len() == 1 { Form::Element } else { Form::Partial };
            (Operand::From(*child, form), Side::of(run.start, tree.own))
        });
        flow.fold(Operand::Here(input), operands, held)?;
    }
    if let Some(parent) = tree.parent {
        flow.send(parent, held.range);
    }
    Ok(held)
}

const fn scatter_then_gather<S: Scatterer>() -> Method<Reduce> {
    Method {
        name: S::NAME,
        unfit: |_, args| S::unfit(args.load.traits),
        cost: |_, Args { load, .. }| S::cost(load) + load.scratch(load.share) + Route::cheapest(load).cost(load),
        build: |cx, Args { cuts, load, root, input, output }, builder| {
            let flow = &mut Flow::new(cx, builder, load.traits);
            let share = flow.place(cuts.share(cx.rank), Form::Element, *output)?;
            S::build(flow, &Task { cuts, input: *input, output: share, spare: *output })?;
            Route::cheapest(load).gather(flow, cuts, *root, output.map(|output| output.range), share.range)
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
) -> Result<Algorithm, PlanError> {
    let [input, output] = Values::input_and_output(count, in_place && cx.rank == root, traits)?;
    let (cuts, output) = (Cuts::even(count, cx.ranks), (cx.rank == root).then_some(output));
    selector.run::<Reduce>(cx, &Args { load: Load::new(cx, &cuts, traits), cuts, root, input, output })
}
