//! Allreduce in which only one rank of each node uses the network.
//!
//! Each node reduces up a binomial tree, the roots run recursive doubling, and the result goes down the trees again.
//!
//! Cost: 2 ceil(log2 K) rounds within a node of K ranks and about log2 N between nodes, each of a whole vector.
//! Scratch: up to three vectors. It cannot keep rank order.

use super::{Allreduce, Args, doubling};
use crate::algorithms::broadcast::down_tree;
use crate::algorithms::reduce::up_tree;
use crate::algorithms::vector::{Binomial, Flow, Group, Operand, unless_ordered};
use crate::plan::{Method, rounds};
use crate::schedule::Form;

pub(super) const LEADERS: Method<Allreduce> = Method {
    name: "leaders",
    unfit: |_, args| unless_ordered(args.load.traits),
    cost: |cx, Args { load, .. }| {
        let (model, partials) = (&load.model, load.vector * load.widening);
        let level = model.node(1.0, partials) + load.reduce(partials) + model.node(1.0, load.vector);
        rounds(model.widest as usize, 2) * level
            + doubling::cost(load, cx.layout.node_count(), |_, _| load.alone(1.0, partials))
    },
    build: |cx, &Args { ref load, input, output, .. }, builder| {
        let flow = &mut Flow::new(cx, builder, load.traits);
        let node = Group::node(cx);
        let tree = Binomial::new(&node, node.ranks[0]);
        let mut held = up_tree(flow, &tree, input, Form::Partial, tree.parent.map(|_| output))?;
        if tree.parent.is_none() {
            if held.form == Form::Element && cx.ranks > 1 {
                // A rank that is alone on its node must bring the same form as the other leaders.
                held = flow.place(input.positions(), Form::Partial, Some(input))?;
                flow.deliver(Operand::Here(input), held)?;
            }
            doubling::build(flow, &Group::leaders(cx), held, output)?;
        }
        down_tree(flow, &tree, output.range);
        Ok(())
    },
};
