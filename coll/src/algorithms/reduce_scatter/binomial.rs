//! Reduce-scatter that reduces the whole vector up the ordered tree to rank 0, and scatters it down again.
//!
//! Cost: 2 ceil(log2 P) rounds but only 2 (P - 1) messages in all, of which the first half hold a whole vector.
//! Scratch: a vector on the ranks that have children, unless the caller's buffer serves.

use super::{Scatterer, Task};
use crate::algorithms::vector::{Binomial, Built, Flow, Group, Load};
use crate::algorithms::{reduce, rooted};
use crate::schedule::Form;

pub(crate) struct ReduceThenScatter;

impl Scatterer for ReduceThenScatter {
    const NAME: &str = "binomial";
    const KEEPS_ORDER: bool = true;

    fn cost(load: &Load) -> f64 {
        reduce::tree_cost(load, true) + rooted::Route::Binomial.cost(load)
    }

    fn build_for_several(flow: &mut Flow, task: &Task) -> Built {
        let tree = Binomial::new(&Group::all(flow.cx, true), 0);
        let form = if tree.parent.is_some() { Form::Partial } else { Form::Element };
        let held = reduce::up_tree(flow, &tree, task.input, form, task.spare)?;
        // The result comes down through the same bytes.
        let whole = (!tree.children.is_empty()).then_some(held.range);
        rooted::Route::Binomial.scatter(flow, task.cuts, 0, whole, task.output.range)
    }
}
