//! Inclusive and exclusive scans: their arguments and their algorithms. An exclusive one leaves rank 0's output alone.

mod doubling;
mod pairwise;

use super::vector::{CostInput, Partition, Values};
use crate::algorithm::{Algorithm, Context, Planned, Selector};
use crate::call::{PlanError, ReductionTraits};

pub(crate) struct Args {
    partition: Partition,
    sizes: CostInput,
    inclusive: bool,
    input: Values,
    output: Values,
}

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[doubling::DOUBLING, pairwise::PAIRWISE];

pub(crate) fn plan(
    cx: &Context,
    count: usize,
    traits: ReductionTraits,
    inclusive: bool,
    in_place: bool,
    selector: &mut Selector,
) -> Planned {
    if traits.average {
        return Err(PlanError::Invalid("a scan cannot average; scan the sum and divide it"));
    }
    let ([input, output], partition) =
        (Values::input_and_output(count, in_place, traits)?, Partition::even(count, cx.ranks));
    let sizes = CostInput::new(cx, &partition, traits);
    selector.run(ALGORITHMS, cx, &Args { partition, sizes, inclusive, input, output })
}
