//! Broadcast: its arguments and its algorithms. None writes to the root's buffer or needs scratch.
//!
//! `binomial` sends the whole vector down a tree, node after node, in ceil(log2 P) rounds. The others scatter it
//! among the other ranks and then run the allgather of their name, so that it takes the time of two vectors.

use super::allgather::{AllgatherAlgorithm, Bruck, Direct, Hierarchical, Ring, Spread};
use super::rooted::Relay;
use super::vector::{BYTES, Binomial, CostInput, Partition, RankOrder, ReduceBuilder, Values};
use crate::schedule::{Buffer, Range};
use crate::select::{Algorithm, AlgorithmId, Context, Family, PlanError, Selector};

pub(crate) struct Args {
    whole: Values,
    root: usize,
    /// The shares of the ranks other than the root.
    others: Partition,
    sizes: CostInput,
}

pub(crate) struct Broadcast;

impl Family for Broadcast {
    type Args<'a> = Args;
    const ALGORITHMS: &'static [Algorithm<Self>] = &[
        BINOMIAL,
        scatter_then_gather::<Direct>(),
        scatter_then_gather::<Ring>(),
        scatter_then_gather::<Bruck>(),
        scatter_then_gather::<Hierarchical>(),
    ];
}

const BINOMIAL: Algorithm<Broadcast> = Algorithm {
    name: "binomial",
    unfit: |_, _| None,
    cost: |_, Args { sizes, .. }| sizes.tree(false, |_| sizes.vector) * sizes.tree_share(),
    build: |cx, args, builder| {
        let tree = Binomial::new(&RankOrder::all(cx, false), args.root);
        down_tree(&mut ReduceBuilder::new(cx, builder, BYTES), &tree, args.whole.range);
        Ok(())
    },
};

/// Receives `whole` from the parent, and sends it to the children, the one with the most below it first.
pub(super) fn down_tree(out: &mut ReduceBuilder, tree: &Binomial, whole: Range) {
    if let Some(parent) = tree.parent {
        out.recv(parent, whole);
    }
    tree.children.iter().rev().for_each(|&(child, _)| out.send(child, whole));
}

const fn scatter_then_gather<G: AllgatherAlgorithm>() -> Algorithm<Broadcast> {
    Algorithm {
        name: G::NAME,
        unfit: |_, _| None,
        cost: |_, Args { sizes, .. }| Relay::cheapest(sizes).cost(sizes) + G::cost(sizes),
        build: |cx, &Args { whole, root, ref others, ref sizes }, builder| {
            if cx.ranks == 1 {
                return Ok(());
            }
            let count = |rank| if rank == root { 0 } else { others.share(rank - usize::from(rank > root)).len() };
            let partition = &Partition::listed((0..cx.ranks).map(count))?;
            let out = &mut ReduceBuilder::new(cx, builder, BYTES);
            Relay::cheapest(sizes).scatter(
                out,
                partition,
                root,
                Some(whole.range),
                whole.at(partition.share(cx.rank)).range,
            )?;
            G::build(out, &Spread::in_place(cx, partition, whole, Some(root)));
            Ok(())
        },
    }
}

pub(crate) fn plan(cx: &Context, bytes: usize, root: usize, selector: &mut Selector) -> Result<AlgorithmId, PlanError> {
    let (whole, others) =
        (Values::callers(Buffer::Recv, 0..bytes, BYTES)?, Partition::even(bytes, cx.ranks.max(2) - 1));
    selector.run::<Broadcast>(cx, &Args { whole, root, sizes: CostInput::new(cx, &others, BYTES), others })
}
