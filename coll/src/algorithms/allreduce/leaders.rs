//! Allreduce in which only one rank of each node uses the network.
//!
//! Each node reduces up a binomial tree, the roots run recursive doubling, and the result goes down the trees again.
//!
//! Cost: 2 ceil(log2 K) rounds within a node of K ranks and about log2 N between nodes, each of a whole vector.
//! Scratch: up to three vectors. It cannot keep rank order.

use super::{Args, doubling};
use crate::algorithm::Algorithm;
use crate::algorithms::broadcast::down_tree;
use crate::algorithms::reduce::up_tree;
use crate::algorithms::vector::{Binomial, Operand, RankOrder, ReduceBuilder, unless_ordered};
use crate::cost::rounds;
use crate::schedule::Form;

pub(super) const LEADERS: Algorithm<Args> = Algorithm {
    name: "leaders",
    unfit: |_, args| unless_ordered(args.sizes.traits),
    cost: |cx, Args { sizes, .. }| {
        let (model, partials) = (&sizes.model, sizes.vector * sizes.widening);
        let level = model.node(1.0, partials) + sizes.reduce(partials) + model.node(1.0, sizes.vector);
        rounds(model.widest as usize, 2) * level
            + doubling::cost(sizes, cx.layout.node_count(), |_, _| sizes.alone(1.0, partials))
    },
    build: |cx, &Args { input, output, .. }, builder| {
        let out = &mut ReduceBuilder::new(cx, builder);
        let node = RankOrder::node(cx);
        let tree = Binomial::new(&node, node.ranks[0]);
        let mut held = up_tree(out, &tree, input, Form::Partial, tree.parent.map(|_| output))?;
        if tree.parent.is_none() {
            if held.form == Form::Element && cx.ranks > 1 {
                // A rank that is alone on its node must bring the same form as the other leaders.
                held = out.place(input.positions(), Form::Partial, Some(input))?;
                out.deliver(Operand::Here(input), held)?;
            }
            doubling::build(out, &RankOrder::leaders(cx), held, output)?;
        }
        down_tree(out, &tree, output.range);
        Ok(())
    },
    ..Algorithm::GENERAL
};
