//! What the collectives that move or reduce one vector share: its pieces, orders of ranks, and a way to list steps.

mod cost_input;
mod partition;
mod rank_order;
mod reduce_builder;
mod tiers;
mod values;

pub(crate) use cost_input::CostInput;
pub(crate) use partition::Partition;
pub(crate) use rank_order::{Binomial, RankOrder, distances};
pub(crate) use reduce_builder::{Operand, ReduceBuilder, Side};
pub(crate) use tiers::{Deal, Tiers};
pub(crate) use values::Values;

use crate::call::ReductionTraits;

/// Positions in a vector, or in a group.
pub(crate) type Interval = std::ops::Range<usize>;

/// The traits of a vector of bytes that is only moved.
pub(crate) const BYTES: ReductionTraits =
    ReductionTraits { element_bytes: 1, partial_bytes: 1, ordered: false, fused: true, average: false };

/// Why an algorithm that takes operands in an order of its own is unfit, if it is.
pub(crate) fn unless_ordered(traits: ReductionTraits) -> Option<&'static str> {
    traits.ordered.then_some("cannot keep the rank order that a reproducible or non-commutative operation needs")
}
