//! Inclusive and exclusive scans: their arguments and their algorithms. An exclusive one leaves rank 0's output alone.

mod doubling;
mod pairwise;

use super::vector::{Cuts, Load, Values};
use crate::call::ReductionTraits;
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector};

pub(crate) struct Args {
    cuts: Cuts,
    load: Load,
    inclusive: bool,
    input: Values,
    output: Values,
}

pub(crate) struct Scan;

impl Family for Scan {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] = &[doubling::DOUBLING, pairwise::PAIRWISE];
}

pub(crate) fn plan(
    cx: &Context,
    count: usize,
    traits: ReductionTraits,
    inclusive: bool,
    in_place: bool,
    selector: &mut Selector,
) -> Result<Algorithm, PlanError> {
    if traits.average {
        return Err(PlanError::Invalid("a scan cannot average; scan the sum and divide it"));
    }
    let ([input, output], cuts) = (Values::input_and_output(count, in_place, traits)?, Cuts::even(count, cx.ranks));
    let load = Load::new(cx, &cuts, traits);
    selector.run::<Scan>(cx, &Args { cuts, load, inclusive, input, output })
}
