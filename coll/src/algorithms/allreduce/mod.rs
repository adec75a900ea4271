//! Allreduce: its arguments and its algorithms. Every rank gets the same bits from each of them.
//!
//! Those without a file of their own are the reduce-scatter of their name, and then the allgather that mirrors it.

mod doubling;
mod halving;
mod leaders;
mod nested;

use super::vector::{CostInput, Partition, Values};
use super::{allgather, reduce_scatter};
use crate::algorithm::{Algorithm, Context, Planned, Selector};
use crate::call::ReductionTraits;

pub(crate) struct Args {
    sizes: CostInput,
    input: Values,
    output: Values,
    scatter: reduce_scatter::Args,
    gather: allgather::Args,
}

macro_rules! scatter_then_gather {
    ($scatter:expr, $gather:expr) => {
        Algorithm {
            name: $scatter.name,
            unfit: |cx, args| ($scatter.unfit)(cx, &args.scatter),
            over_budget: |cx, args| ($scatter.over_budget)(cx, &args.scatter),
            cost: |cx, args| ($scatter.cost)(cx, &args.scatter) + ($gather.cost)(cx, &args.gather),
            build: |cx, args, builder| {
                reduce_scatter::build(&$scatter, cx, &args.scatter, builder)?;
                ($gather.build)(cx, &args.gather, builder)
            },
        }
    };
}

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[
    doubling::DOUBLING,
    leaders::LEADERS,
    scatter_then_gather!(reduce_scatter::PAIRWISE, allgather::DIRECT),
    scatter_then_gather!(reduce_scatter::RING, allgather::RING),
    scatter_then_gather!(reduce_scatter::CIRCULANT, allgather::BRUCK),
    halving::HALVING,
    scatter_then_gather!(reduce_scatter::HIERARCHICAL, allgather::HIERARCHICAL),
    nested::NESTED,
];

pub(crate) fn plan(
    cx: &Context,
    count: usize,
    traits: ReductionTraits,
    in_place: bool,
    selector: &mut Selector,
) -> Planned {
    let [input, output] = Values::input_and_output(count, in_place, traits)?;
    let partition = Partition::even(count, cx.ranks);
    let (sizes, share) = (CostInput::new(cx, &partition, traits), output.at(partition.share(cx.rank)));
    let gather = allgather::Args::in_place(partition.clone(), sizes, output);
    let scatter = reduce_scatter::Args { partition, sizes, input, output: share, spare: Some(output) };
    selector.run(ALGORITHMS, cx, &Args { sizes, input, output, scatter, gather })
}
