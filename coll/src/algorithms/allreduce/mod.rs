//! Allreduce: its arguments and its algorithms. Every rank gets the same bits from each of them.
//!
//! Those without a file of their own are the reduce-scatter of their name, and then the allgather that mirrors it.

mod doubling;
mod halving;
mod leaders;

use super::allgather::{self, Gatherer, Spread};
use super::reduce_scatter::{Circulant, Hierarchical, Pairwise, Ring, Scatterer, Task};
use super::vector::{Cuts, Flow, Load, Values};
use crate::call::ReductionTraits;
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector};

pub(crate) struct Args {
    cuts: Cuts,
    load: Load,
    input: Values,
    output: Values,
}

pub(crate) struct Allreduce;

impl Family for Allreduce {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] = &[
        doubling::DOUBLING,
        leaders::LEADERS,
        scatter_then_gather::<Pairwise, allgather::Direct>(),
        scatter_then_gather::<Ring, allgather::Ring>(),
        scatter_then_gather::<Circulant, allgather::Bruck>(),
        halving::HALVING,
        scatter_then_gather::<Hierarchical, allgather::Hierarchical>(),
    ];
}

const fn scatter_then_gather<S: Scatterer, G: Gatherer>() -> Method<Allreduce> {
    Method {
        name: S::NAME,
        unfit: |_, args| S::unfit(args.load.traits),
        cost: |_, Args { load, .. }| S::cost(load) + G::cost(load),
        build: |cx, &Args { ref cuts, ref load, input, output }, builder| {
            let flow = &mut Flow::new(cx, builder, load.traits);
            S::build(flow, &Task { cuts, input, output: output.at(cuts.share(cx.rank)), spare: Some(output) })?;
            G::build(flow, &Spread::in_place(cx, cuts, output, None));
            Ok(())
        },
    }
}

pub(crate) fn plan(
    cx: &Context,
    count: usize,
    traits: ReductionTraits,
    in_place: bool,
    selector: &mut Selector,
) -> Result<Algorithm, PlanError> {
    let ([input, output], cuts) = (Values::input_and_output(count, in_place, traits)?, Cuts::even(count, cx.ranks));
    selector.run::<Allreduce>(cx, &Args { load: Load::new(cx, &cuts, traits), cuts, input, output })
}
