//! Inclusive and exclusive scans: their arguments and their algorithms. An exclusive one leaves rank 0's output alone.

mod doubling;
mod pairwise;

use super::vector::{CostInput, Partition, Values};
use crate::call::ReductionTraits;
use crate::select::{Algorithm, AlgorithmId, Context, Family, PlanError, Selector};

pub(crate) struct Args {
    partition: Partition,
    sizes: CostInput,
    inclusive: bool,
    input: Values,
    output: Values,
}

pub(crate) struct Scan;

impl Family for Scan {
    type Args<'a> = Args;
    const ALGORITHMS: &'static [Algorithm<Self>] = &[doubling::DOUBLING, pairwise::PAIRWISE];
}

pub(crate) fn plan(
    cx: &Context,
    count: usize,
    traits: ReductionTraits,
    inclusive: bool,
    in_place: bool,
    selector: &mut Selector,
) -> Result<AlgorithmId, PlanError> {
    if traits.average {
        return Err(PlanError::Invalid("a scan cannot average; scan the sum and divide it"));
    }
    let ([input, output], partition) =
        (Values::input_and_output(count, in_place, traits)?, Partition::even(count, cx.ranks));
    let sizes = CostInput::new(cx, &partition, traits);
    selector.run::<Scan>(cx, &Args { partition, sizes, inclusive, input, output })
}
