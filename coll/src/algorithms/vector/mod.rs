//! What the collectives that move or reduce one vector share: its pieces, orders of ranks, and a way to list steps.

mod cuts;
mod flow;
mod group;
mod load;
mod values;

pub(crate) use cuts::Cuts;
pub(crate) use flow::{Flow, Operand, Side};
pub(crate) use group::{Binomial, Group, distances};
pub(crate) use load::Load;
pub(crate) use values::Values;

use crate::call::ReductionTraits;
use crate::plan::PlanError;

/// Positions in a vector, or in a group.
pub(crate) type Interval = std::ops::Range<usize>;

/// The outcome of listing steps.
pub(crate) type Built = Result<(), PlanError>;

/// The traits of a vector of bytes that is only moved.
pub(crate) const BYTES: ReductionTraits =
    ReductionTraits { element_bytes: 1, partial_bytes: 1, ordered: false, fused: true, average: false };

/// Why an algorithm that takes operands in an order of its own is unfit, if it is.
pub(crate) fn unless_ordered(traits: ReductionTraits) -> Option<&'static str> {
    traits.ordered.then_some("cannot keep the rank order that a reproducible or non-commutative operation needs")
}
