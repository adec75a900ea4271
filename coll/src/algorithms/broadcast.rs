//! Broadcast: its arguments and its algorithms. None writes to the root's buffer or needs scratch.
//!
//! `binomial` sends the whole vector down a tree, node after node, in ceil(log2 P) rounds, and `linear` in one.
//! The others scatter it among the ranks and then run the allgather of their name, so that it takes the time of two vectors.

use selvedge_topo::Domain;

use super::allgather::{self, BRUCK, DIRECT, HIERARCHICAL, RING};
use super::exchange::ahead;
use super::rooted::Relay;
use super::vector::{BYTES, Binomial, CostInput, Deal, Partition, RankOrder, ReduceBuilder, Tiers, Values};
use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::schedule::{Buffer, Builder, Range};

pub(crate) struct Args {
    whole: Values,
    root: usize,
    /// Its shares are those of the ranks other than the root.
    gather: allgather::Args,
}

macro_rules! scatter_then_gather {
    ($gather:expr) => {
        Algorithm {
            name: $gather.name,
            over_budget: |cx, args| ($gather.over_budget)(cx, &args.gather),
            cost: |cx, Args { gather, .. }| {
                Relay::cheapest(&gather.sizes).cost(&gather.sizes)
                    + cx.model.crossing(|_| gather.sizes.vector)
                    + ($gather.cost)(cx, gather)
            },
            build: |cx, args, builder| scatter_then_gather(&$gather, cx, args, builder),
            ..Algorithm::GENERAL
        }
    };
}

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[
    BINOMIAL,
    scatter_then_gather!(DIRECT),
    scatter_then_gather!(RING),
    scatter_then_gather!(BRUCK),
    scatter_then_gather!(HIERARCHICAL),
    NESTED,
    LINEAR,
];

/// The root sends the whole vector to each rank, which on a wide node is to write it once, to its board.
const LINEAR: Algorithm<Args> = Algorithm {
    name: "linear",
    over_budget: |cx, _| cx.model.over_connections((cx.model.ranks - cx.model.narrowest) / cx.model.widest),
    cost: |_, Args { gather: allgather::Args { sizes: CostInput { model, vector, .. }, .. }, .. }| {
        let (near, far) = (model.widest - 1.0, model.ranks - model.widest);
        let messages = || model.latency() + model.node(near, near * vector) + model.network(far, far * vector, 1.0);
        model.posting(*vector, *vector).unwrap_or_else(messages)
    },
    build: |cx, &Args { whole, root, .. }, builder| {
        let out = &mut ReduceBuilder::new(cx, builder);
        match cx.rank == root {
            true => ahead(root, cx.ranks).for_each(|peer| out.send(peer, whole.range)),
            false => out.recv(root, whole.range),
        }
        Ok(())
    },
    ..Algorithm::GENERAL
};

/// The root's group spreads the vector over each larger group in turn, so it enters each other domain exactly once.
const NESTED: Algorithm<Args> = Algorithm {
    name: "nested",
    cost: |cx, Args { gather: allgather::Args { sizes, .. }, .. }| {
        // On the way up, only one group at each tier is at work.
        let up = cx.layout.hierarchy().tiers().iter().map(|tier| {
            let (siblings, width) = ((tier.fan_out - 1) as f64, tier.widest_child as f64);
            let bytes = sizes.vector / width;
            match tier.crosses {
                Some(Domain::Node) => sizes.model.network(siblings, bytes, sizes.model.widest),
                _ => sizes.model.node(siblings, bytes),
            }
        });
        up.sum::<f64>() + allgather::nested::cost(cx, sizes, Deal::ByLineage)
    },
    build: |cx, &Args { whole, root, .. }, builder| {
        let tiers = Tiers::new(cx, &Partition::even(whole.range.len, cx.ranks), Deal::ByLineage);
        let out = &mut ReduceBuilder::new(cx, builder);
        for (view, source) in tiers.0.iter().filter_map(|view| Some((view, view.child_with(Some(root))?))) {
            for stretch in view.stretches.iter().filter(|stretch| stretch.holder != source) {
                let range = whole.at(stretch.positions.clone()).range;
                if view.own == source {
                    out.send(view.rank(stretch.holder, stretch), range);
                } else if view.own == stretch.holder {
                    out.recv(view.rank(source, stretch), range);
                }
            }
        }
        allgather::nested::build(out, &tiers, Some(root), |positions| whole.at(positions).range);
        Ok(())
    },
    ..Algorithm::GENERAL
};

const BINOMIAL: Algorithm<Args> = Algorithm {
    name: "binomial",
    cost: |_, Args { gather: allgather::Args { sizes, .. }, .. }| {
        sizes.tree(false, |_| sizes.vector) * sizes.tree_share() + sizes.model.crossing(|_| sizes.vector)
    },
    build: |cx, args, builder| {
        let tree = Binomial::new(&RankOrder::all(cx, false), args.root);
        down_tree(&mut ReduceBuilder::new(cx, builder), &tree, args.whole.range);
        Ok(())
    },
    ..Algorithm::GENERAL
};

/// Receives `whole` from the parent, and sends it to the children, the one with the most below it first.
pub(super) fn down_tree(out: &mut ReduceBuilder, tree: &Binomial, whole: Range) {
    if let Some(parent) = tree.parent {
        out.recv(parent, whole);
    }
    tree.children.iter().rev().for_each(|&(child, _)| out.send(child, whole));
}

fn scatter_then_gather(last: &Algorithm<allgather::Args>, cx: &Context, args: &Args, builder: &mut Builder) -> Built {
    let &Args { whole, root, ref gather } = args;
    if cx.ranks == 1 {
        return Ok(());
    }
    let count = |rank| if rank == root { 0 } else { gather.partition.share(rank - usize::from(rank > root)).len() };
    let partition = Partition::listed((0..cx.ranks).map(count))?;
    let (out, own) = (&mut ReduceBuilder::new(cx, builder), whole.at(partition.share(cx.rank)).range);
    Relay::cheapest(&gather.sizes).scatter(out, &partition, root, Some(whole.range), own)?;
    (last.build)(cx, &allgather::Args { partition, holder: Some(root), ..*gather }, builder)
}

pub(crate) fn plan(cx: &Context, bytes: usize, root: usize, selector: &mut Selector) -> Planned {
    let (whole, others) =
        (Values::callers(Buffer::Recv, 0..bytes, BYTES)?, Partition::even(bytes, cx.ranks.max(2) - 1));
    let gather = allgather::Args::in_place(others.clone(), CostInput::new(cx, &others, BYTES), whole);
    selector.run(ALGORITHMS, cx, &Args { whole, root, gather })
}
