//! Reduce-scatter that reduces within each node first, so that each share crosses from each other node once.
//!
//! The K ranks of a node each reduce a slice of the vector, made of whole shares, and send each share to its owner.
//! The slices do not depend on which ranks are where, so any placement costs the same and nothing is packed.
//!
//! Cost: K - 1 messages within the node, then P / K sent and one received from each node. Exactly N - 1 vectors
//! cross the network, shared among all ranks and their NICs. Scratch: one slice, unless the caller's buffer serves.
//! It cannot keep rank order.

use super::{Scatterer, Task};
use crate::algorithms::vector::{Built, Flow, Group, Load, Operand, Side};
use crate::schedule::Form;

pub(crate) struct Hierarchical;

impl Scatterer for Hierarchical {
    const NAME: &str = "hierarchical";
    const KEEPS_ORDER: bool = false;

    fn cost(load: &Load) -> f64 {
        let (nodes, widest) = (load.model.nodes, load.model.widest);
        let (slice, share) = (load.vector / widest * load.widening, load.share * load.widening);
        load.two_levels(load.widening)
            + load.in_turn(nodes.max(widest), share)
            + (widest - 1.0) * load.reduce(slice)
            + (nodes - 1.0) * load.reduce(share)
            + load.scratch(slice)
    }

    fn build_for_several(flow: &mut Flow, task: &Task) -> Built {
        let (cx, cuts) = (flow.cx, task.cuts);
        let node = Group::node(cx);
        let owners = cuts.ranks_in(node.own, node.size());
        let mut slice = task.input.at(cuts.shares(owners.clone()));
        if node.size() > 1 {
            for step in 1..node.size() {
                let theirs = cuts.ranks_in((node.own + step) % node.size(), node.size());
                flow.send(node.ahead(step), task.input.at(cuts.shares(theirs)).range);
            }
            let own = Operand::Here(slice);
            slice = flow.place(slice.positions(), Form::Partial, task.spare)?;
            let others = (1..node.size()).map(|step| (Operand::From(node.behind(step), Form::Element), Side::Right));
            flow.fold(own, others, slice)?;
        }
        for owner in owners.clone().filter(|&owner| owner != cx.rank) {
            flow.send(owner, slice.at(cuts.share(owner)).range);
        }

        let operand = |index: usize| {
            let ranks = cx.layout.ranks_on(index);
            match ranks[cuts.slice_of(cx.rank, ranks.len())] {
                peer if peer == cx.rank => Operand::Here(slice.at(cuts.share(cx.rank))),
                peer => Operand::From(peer, if ranks.len() == 1 { Form::Element } else { Form::Partial }),
            }
        };
        // A node's ranks start at different nodes, so that all ranks of all nodes are sending all the time.
        let (home, nodes) = (cx.layout.node_of(cx.rank), cx.layout.node_count());
        let start = home + node.own * nodes.div_ceil(node.size());
        let others = (start..start + nodes).map(|index| index % nodes).filter(|&index| index != home);
        flow.fold(operand(home), others.map(|index| (operand(index), Side::Right)), task.output)
    }
}
