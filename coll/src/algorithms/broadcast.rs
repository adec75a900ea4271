//! Broadcast: its arguments and its algorithms. None writes to the root's buffer or needs scratch.
//!
//! `binomial` sends the whole vector down a tree, node after node, in ceil(log2 P) rounds. The others scatter it
//! among the other ranks and then run the allgather of their name, so that it takes the time of two vectors.

use super::allgather::{Bruck, Direct, Gatherer, Hierarchical, Ring, Spread};
use super::rooted::Route;
use super::vector::{BYTES, Binomial, Cuts, Flow, Group, Load, Values};
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector};
use crate::schedule::{Buffer, Range};

pub(crate) struct Args {
    whole: Values,
    root: usize,
    /// The shares of the ranks other than the root.
    others: Cuts,
    load: Load,
}

pub(crate) struct Broadcast;

impl Family for Broadcast {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] = &[
        BINOMIAL,
        scatter_then_gather::<Direct>(),
        scatter_then_gather::<Ring>(),
        scatter_then_gather::<Bruck>(),
        scatter_then_gather::<Hierarchical>(),
    ];
}

const BINOMIAL: Method<Broadcast> = Method {
    name: "binomial",
    unfit: |_, _| None,
    cost: |_, Args { load, .. }| load.tree(false, |_| load.vector) * load.tree_share(),
    build: |cx, args, builder| {
        let tree = Binomial::new(&Group::all(cx, false), args.root);
        down_tree(&mut Flow::new(cx, builder, BYTES), &tree, args.whole.range);
        Ok(())
    },
};

/// Receives `whole` from the parent, and sends it to the children, the one with the most below it first.
pub(super) fn down_tree(flow: &mut Flow, tree: &Binomial, whole: Range) {
    if let Some(parent) = tree.parent {
        flow.recv(parent, whole);
    }
    tree.children.iter().rev().for_each(|&(child, _)| flow.send(child, whole));
}

const fn scatter_then_gather<G: Gatherer>() -> Method<Broadcast> {
    Method {
        name: G::NAME,
        unfit: |_, _| None,
        cost: |_, Args { load, .. }| Route::cheapest(load).cost(load) + G::cost(load),
        build: |cx, &Args { whole, root, ref others, ref load }, builder| {
            if cx.ranks == 1 {
                return Ok(());
            }
            let count = |rank| if rank == root { 0 } else { others.share(rank - usize::from(rank > root)).len() };
            let cuts = &Cuts::listed((0..cx.ranks).map(count))?;
            let flow = &mut Flow::new(cx, builder, BYTES);
            Route::cheapest(load).scatter(flow, cuts, root, Some(whole.range), whole.at(cuts.share(cx.rank)).range)?;
            G::build(flow, &Spread::in_place(cx, cuts, whole, Some(root)));
            Ok(())
        },
    }
}

pub(crate) fn plan(cx: &Context, bytes: usize, root: usize, selector: &mut Selector) -> Result<Algorithm, PlanError> {
    let (whole, others) = (Values::callers(Buffer::Recv, 0..bytes, BYTES)?, Cuts::even(bytes, cx.ranks.max(2) - 1));
    selector.run::<Broadcast>(cx, &Args { whole, root, load: Load::new(cx, &others, BYTES), others })
}
