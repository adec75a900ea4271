//! Reduce-scatter that reduces within each node first, so that each share crosses from each other node once.
//!
//! The K ranks of a node each reduce a slice of the vector, made of whole shares, and send each share to its owner.
//! The slices do not depend on which ranks are where, so any placement costs the same and nothing is packed.
//!
//! Cost: K - 1 messages within the node, then P / K sent and one received from each node. Exactly N - 1 vectors
//! cross the network, shared among all ranks and their NICs. Scratch: one slice, unless the caller's buffer serves.
//! It cannot keep rank order.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{Operand, RankOrder, ReduceBuilder, Side, unless_ordered};
use crate::schedule::Form;

pub(crate) const HIERARCHICAL: Algorithm<Args> = Algorithm {
    name: "hierarchical",
    unfit: |_, args| unless_ordered(args.sizes.traits),
    over_budget: |_, args| args.sizes.over_two_levels(),
    cost: |_, Args { sizes, .. }| {
        let (nodes, widest) = (sizes.model.nodes, sizes.model.widest);
        let (slice, share) = (sizes.vector / widest * sizes.widening, sizes.share * sizes.widening);
        sizes.two_levels(sizes.widening)
            + sizes.in_turn(nodes.max(widest), share)
            + (widest - 1.0) * sizes.reduce(slice)
            + (nodes - 1.0) * sizes.reduce(share)
            + sizes.scratch(slice)
    },
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let (cx, partition) = (out.cx, &args.partition);
    let node = RankOrder::node(cx);
    let owners = partition.ranks_in(node.own, node.size());
    let mut slice = args.input.at(partition.shares(owners.clone()));
    if node.size() > 1 {
        for step in 1..node.size() {
            let theirs = partition.ranks_in((node.own + step) % node.size(), node.size());
            out.send(node.ahead(step), args.input.at(partition.shares(theirs)).range);
        }
        let own = Operand::Here(slice);
        slice = out.place(slice.positions(), Form::Partial, args.spare)?;
        let others = (1..node.size()).map(|step| (Operand::From(node.behind(step), Form::Element), Side::Right));
        out.fold(own, others, slice)?;
    }
    for owner in owners.clone().filter(|&owner| owner != cx.rank) {
        out.send(owner, slice.at(partition.share(owner)).range);
    }

    let operand = |index: usize| {
        let ranks = cx.layout.ranks_on(index);
        match ranks[partition.slice_of(cx.rank, ranks.len())] {
            peer if peer == cx.rank => Operand::Here(slice.at(partition.share(cx.rank))),
            peer => Operand::From(peer, if ranks.len() == 1 { Form::Element } else { Form::Partial }),
        }
    };
    // A node's ranks start at different nodes, so that all ranks of all nodes are sending all the time.
    let (home, nodes) = (cx.layout.node_of(cx.rank), cx.layout.node_count());
    let start = home + node.own * nodes.div_ceil(node.size());
    let others = (start..start + nodes).map(|index| index % nodes).filter(|&index| index != home);
    out.fold(operand(home), others.map(|index| (operand(index), Side::Right)), args.output)
}
