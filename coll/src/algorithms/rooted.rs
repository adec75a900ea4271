//! Gather and scatter: shares that travel between their ranks and a root.
//!
//! `direct` sends each share by itself: P - 1 messages at the root, no copy and no scratch. `binomial` joins the
//! shares of neighbouring ranks: ceil(log2 P) messages at the root, and up to half the vector in scratch elsewhere.
//! Where only the root knows the counts, no other rank could size what it relays, so those forms are always direct.

use super::exchange::ahead;
use super::vector::{BYTES, Binomial, CostInput, Interval, Partition, RankOrder, ReduceBuilder, Values};
use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::call::{BlockLayout, PlanError, product};
use crate::schedule::{Buffer, Builder, Form, Range, RangeTable};

/// How shares travel.
#[derive(Clone, Copy)]
pub(super) enum Relay {
    Direct,
    Binomial,
}

impl Relay {
    pub fn cheapest(sizes: &CostInput) -> Self {
        // The rest of the collective needs most of the connections.
        let frugal = 4.0 * (sizes.model.ranks - sizes.model.narrowest) <= sizes.model.connections;
        if frugal && Self::Direct.cost(sizes) <= Self::Binomial.cost(sizes) { Self::Direct } else { Self::Binomial }
    }

    pub fn cost(self, sizes: &CostInput) -> f64 {
        let (near, far) = (sizes.model.widest - 1.0, sizes.model.ranks - sizes.model.widest);
        match self {
            Self::Direct => {
                sizes.model.node(near, sizes.shares(near)) + sizes.model.network(far, sizes.shares(far), 1.0)
            }
            Self::Binomial => sizes.tree(true, |ranks| sizes.shares(ranks)) + sizes.scratch(sizes.vector / 2.0),
        }
    }

    fn tree(self, cx: &Context, root: usize) -> Binomial {
        match self {
            Self::Binomial => Binomial::new(&RankOrder::all(cx, true), root),
            Self::Direct if cx.rank != root => {
                Binomial { parent: Some(root), children: Vec::new(), held: cx.rank..cx.rank + 1, own: cx.rank }
            }
            Self::Direct => {
                let children = ahead(root, cx.ranks).map(|peer| (peer, peer..peer + 1)).collect();
                Binomial { parent: None, children, held: 0..cx.ranks, own: root }
            }
        }
    }

    /// Collects each rank's `own` share in the root's `whole`. Other ranks may lend a `whole` in place of scratch.
    pub fn gather(
        self,
        out: &mut ReduceBuilder,
        partition: &Partition,
        root: usize,
        whole: Option<Range>,
        own: Range,
    ) -> Built {
        let (rank, tree) = (out.cx.rank, self.tree(out.cx, root));
        let shares = relay(out, &tree, partition, whole, own)?;
        tree.children.into_iter().for_each(|(child, ranks)| out.recv(child, shares(ranks)));
        out.builder.copy(own, shares(rank..rank + 1));
        tree.parent.into_iter().for_each(|parent| out.send(parent, shares(tree.held.clone())));
        Ok(())
    }

    /// The mirror image of [`Self::gather`].
    pub fn scatter(
        self,
        out: &mut ReduceBuilder,
        partition: &Partition,
        root: usize,
        whole: Option<Range>,
        own: Range,
    ) -> Built {
        let (rank, tree) = (out.cx.rank, self.tree(out.cx, root));
        let shares = relay(out, &tree, partition, whole, own)?;
        tree.parent.into_iter().for_each(|parent| out.recv(parent, shares(tree.held.clone())));
        tree.children.into_iter().rev().for_each(|(child, ranks)| out.send(child, shares(ranks)));
        out.builder.copy(shares(rank..rank + 1), own);
        Ok(())
    }
}

/// Finds room for the shares that pass through this rank, and returns where those of some ranks lie.
fn relay<'a>(
    out: &mut ReduceBuilder,
    tree: &Binomial,
    partition: &'a Partition,
    whole: Option<Range>,
    own: Range,
) -> Result<impl Fn(Interval) -> Range + use<'a>, PlanError> {
    let positions = partition.shares(tree.held.clone());
    let held = if tree.children.is_empty() && tree.parent.is_some() {
        Values::within(own, positions, Form::Element, out.traits)
    } else {
        let whole = whole.map(|whole| Values::within(whole, 0..partition.total(), Form::Element, out.traits));
        out.place(positions, Form::Element, whole)?
    };
    Ok(move |ranks| held.at(partition.shares(ranks)).range)
}

/// Which way shares travel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rooted {
    Gather,
    Scatter,
}

impl Rooted {
    /// The buffer of the root's vector, and that of a rank's own share.
    fn buffers(self) -> (Buffer, Buffer) {
        if self == Self::Gather { (Buffer::Recv, Buffer::Send) } else { (Buffer::Send, Buffer::Recv) }
    }
}

/// What the forms with equal and with varying counts have in common.
#[derive(Clone, Copy)]
pub(crate) struct RootedCall {
    pub direction: Rooted,
    /// The length of this rank's share.
    pub bytes: usize,
    pub root: usize,
    pub in_place: bool,
}

pub(crate) struct Args {
    transfer: RootedCall,
    partition: Partition,
    sizes: CostInput,
}

pub(crate) const EQUAL: &[Algorithm<Args>] = &[
    Algorithm {
        name: "direct",
        over_budget: |cx, _| cx.model.over_connections((cx.model.ranks - cx.model.narrowest) / cx.model.widest),
        cost: |_, args| Relay::Direct.cost(&args.sizes),
        build: |cx, args, builder| build_equal(cx, args, builder, Relay::Direct),
        ..Algorithm::GENERAL
    },
    Algorithm {
        name: "binomial",
        cost: |_, args| Relay::Binomial.cost(&args.sizes),
        build: |cx, args, builder| build_equal(cx, args, builder, Relay::Binomial),
        ..Algorithm::GENERAL
    },
];

fn build_equal(cx: &Context, Args { transfer, partition, .. }: &Args, builder: &mut Builder, route: Relay) -> Built {
    let &RootedCall { direction, bytes, root, in_place } = transfer;
    let (whole_buffer, own_buffer) = direction.buffers();
    let whole = (cx.rank == root).then_some(Range::new(whole_buffer, 0, partition.total()));
    let own = whole.filter(|_| in_place).map_or(Range::new(own_buffer, 0, bytes), |whole| whole.block(root, bytes));
    let out = &mut ReduceBuilder::new(cx, builder);
    match direction {
        Rooted::Gather => route.gather(out, partition, root, whole, own),
        Rooted::Scatter => route.scatter(out, partition, root, whole, own),
    }
}

pub(crate) fn plan_equal(cx: &Context, transfer: RootedCall, selector: &mut Selector) -> Planned {
    let partition = Partition::even(product(transfer.bytes, cx.ranks)?, cx.ranks);
    selector.run(EQUAL, cx, &Args { transfer, sizes: CostInput::new(cx, &partition, BYTES), partition })
}

pub(crate) const VARYING: &[Algorithm<(RootedCall, Option<RangeTable>)>] = &[Algorithm {
    name: "direct",
    // No length is known to all ranks.
    cost: |cx, _| Relay::Direct.cost(&CostInput::new(cx, &Partition::even(0, cx.ranks), BYTES)),
    build: build_varying,
    ..Algorithm::GENERAL
}];

/// Empty blocks are sent too: only so can a rank and the root find that they disagree on a length.
fn build_varying(cx: &Context, &(transfer, blocks): &(RootedCall, Option<RangeTable>), builder: &mut Builder) -> Built {
    let RootedCall { direction, bytes, root, in_place } = transfer;
    let own = Range::new(direction.buffers().1, 0, bytes);
    let gathers = direction == Rooted::Gather;
    let Some(blocks) = blocks else {
        _ = if gathers { builder.send(root, 0, own) } else { builder.recv(root, 0, own) };
        return Ok(());
    };
    for peer in ahead(root, cx.ranks) {
        let block = builder.block(blocks, peer);
        _ = if gathers { builder.recv(peer, 0, block) } else { builder.send(peer, 0, block) };
    }
    if !in_place {
        let block = builder.block(blocks, root);
        let (from, into) = if gathers { (own, block) } else { (block, own) };
        if from.len != into.len {
            return Err(PlanError::OwnBlock { sent_bytes: from.len, expected_bytes: into.len });
        }
        builder.copy(from, into);
    }
    Ok(())
}

pub(crate) fn plan_varying(
    cx: &Context,
    transfer: RootedCall,
    blocks: Option<&BlockLayout>,
    selector: &mut Selector,
) -> Planned {
    let table = match blocks {
        _ if cx.rank != transfer.root => None,
        Some(blocks) => Some(selector.builder.blocks(transfer.direction.buffers().0, blocks, cx.ranks)?),
        None => return Err(PlanError::Invalid("the root has no counts; give it one for each rank")),
    };
    selector.run(VARYING, cx, &(transfer, table))
}
