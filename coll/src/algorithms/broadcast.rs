//! Broadcast: its arguments and its algorithms. None writes to the root's buffer or needs scratch.
//!
//! `binomial` sends the whole vector down a tree, node after node, in ceil(log2 P) rounds. The others scatter it
//! among the other ranks and then run the allgather of their name, so that it takes the time of two vectors.

use super::allgather::{self, BRUCK, DIRECT, HIERARCHICAL, RING};
use super::rooted::Relay;
use super::vector::{BYTES, Binomial, CostInput, Partition, RankOrder, ReduceBuilder, Values};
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
                Relay::cheapest(&gather.sizes).cost(&gather.sizes) + ($gather.cost)(cx, gather)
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
];

const BINOMIAL: Algorithm<Args> = Algorithm {
    name: "binomial",
    cost: |_, Args { gather: allgather::Args { sizes, .. }, .. }| {
        sizes.tree(false, |_| sizes.vector) * sizes.tree_share()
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
