//! Allreduce: its arguments and its algorithms. Every rank gets the same bits from each of them.
//!
//! Those without a file of their own are the reduce-scatter of their name, and then the allgather that mirrors it.

mod doubling;
mod halving;
mod leaders;

use super::allgather::{self, AllgatherAlgorithm, Spread};
use super::reduce_scatter::{Circulant, Hierarchical, Pairwise, ReduceScatterAlgorithm, Ring, Task};
use super::vector::{CostInput, Partition, ReduceBuilder, Values};
use crate::call::ReductionTraits;
use crate::select::{Algorithm, AlgorithmId, Context, Family, PlanError, Selector};

pub(crate) struct Args {
    partition: Partition,
    sizes: CostInput,
    input: Values,
    output: Values,
}

pub(crate) struct Allreduce;

impl Family for Allreduce {
    type Args<'a> = Args;
    const ALGORITHMS: &'static [Algorithm<Self>] = &[
        doubling::DOUBLING,
        leaders::LEADERS,
        scatter_then_gather::<Pairwise, allgather::Direct>(),
        scatter_then_gather::<Ring, allgather::Ring>(),
        scatter_then_gather::<Circulant, allgather::Bruck>(),
        halving::HALVING,
        scatter_then_gather::<Hierarchical, allgather::Hierarchical>(),
    ];
}

const fn scatter_then_gather<S: ReduceScatterAlgorithm, G: AllgatherAlgorithm>() -> Algorithm<Allreduce> {
    Algorithm {
        name: S::NAME,
        unfit: |_, args| S::unfit(args.sizes.traits),
        cost: |_, Args { sizes, .. }| S::cost(sizes) + G::cost(sizes),
        build: |cx, &Args { ref partition, ref sizes, input, output }, builder| {
            let out = &mut ReduceBuilder::new(cx, builder, sizes.traits);
            S::build(
                out,
                &Task { partition, input, output: output.at(partition.share(cx.rank)), spare: Some(output) },
            )?;
            G::build(out, &Spread::in_place(cx, partition, output, None));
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
) -> Result<AlgorithmId, PlanError> {
    let ([input, output], partition) =
        (Values::input_and_output(count, in_place, traits)?, Partition::even(count, cx.ranks));
    selector.run::<Allreduce>(cx, &Args { sizes: CostInput::new(cx, &partition, traits), partition, input, output })
}
