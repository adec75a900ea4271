//! Reduce-scatter that reduces the whole vector up the ordered tree to rank 0, and scatters it down again.
//!
//! Cost: 2 ceil(log2 P) rounds but only 2 (P - 1) messages in all, of which the first half hold a whole vector.
//! Scratch: a vector on the ranks that have children, unless the caller's buffer serves.

use super::{ReduceScatterAlgorithm, Task};
use crate::algorithms::vector::{Binomial, Built, CostInput, RankOrder, ReduceBuilder};
use crate::algorithms::{reduce, rooted};
use crate::schedule::Form;

pub(crate) struct ReduceThenScatter;

impl ReduceScatterAlgorithm for ReduceThenScatter {
    const NAME: &str = "binomial";
    const KEEPS_ORDER: bool = true;

    fn cost(sizes: &CostInput) -> f64 {
        reduce::tree_cost(sizes, true) + rooted::Relay::Binomial.cost(sizes)
    }

    fn build_for_several(out: &mut ReduceBuilder, task: &Task) -> Built {
        let tree = Binomial::new(&RankOrder::all(out.cx, true), 0);
        let form = if tree.parent.is_some() { Form::Partial } else { Form::Element };
        let held = reduce::up_tree(out, &tree, task.input, form, task.spare)?;
        // The result comes down through the same bytes.
        let whole = (!tree.children.is_empty()).then_some(held.range);
        rooted::Relay::Binomial.scatter(out, task.partition, 0, whole, task.output.range)
    }
}
