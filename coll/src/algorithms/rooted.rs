//! Gather and scatter: shares that travel between their ranks and a root.
//!
//! `direct` sends each share by itself: P - 1 messages at the root, no copy and no scratch. `binomial` joins the
//! shares of neighbouring ranks: ceil(log2 P) messages at the root, and up to half the vector in scratch elsewhere.
//! Where only the root knows the counts, no other rank could size what it relays, so those forms are always direct.

use super::exchange::ahead;
use super::vector::{BYTES, Binomial, Built, Cuts, Flow, Group, Interval, Load, Values};
use crate::call::Blocks;
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector, product};
use crate::schedule::{Buffer, Builder, Form, Range, Table};

/// How shares travel.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Direct,
    Binomial,
}

impl Route {
    pub fn cheapest(load: &Load) -> Self {
        if Self::Direct.cost(load) <= Self::Binomial.cost(load) { Self::Direct } else { Self::Binomial }
    }

    pub fn cost(self, load: &Load) -> f64 {
        let (near, far) = (load.model.widest - 1.0, load.model.ranks - load.model.widest);
        match self {
            Self::Direct => load.model.node(near, load.shares(near)) + load.model.network(far, load.shares(far), 1.0),
            Self::Binomial => load.tree(true, |ranks| load.shares(ranks)) + load.scratch(load.vector / 2.0),
        }
    }

    fn tree(self, cx: &Context, root: usize) -> Binomial {
        match self {
            Self::Binomial => Binomial::new(&Group::all(cx, true), root),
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
    pub fn gather(self, flow: &mut Flow, cuts: &Cuts, root: usize, whole: Option<Range>, own: Range) -> Built {
        let (rank, tree) = (flow.cx.rank, self.tree(flow.cx, root));
        let shares = relay(flow, &tree, cuts, whole, own)?;
        tree.children.into_iter().for_each(|(child, ranks)| flow.recv(child, shares(ranks)));
        flow.builder.copy(own, shares(rank..rank + 1));
        tree.parent.into_iter().for_each(|parent| flow.send(parent, shares(tree.held.clone())));
        Ok(())
    }

    /// The mirror image of [`Self::gather`].
    pub fn scatter(self, flow: &mut Flow, cuts: &Cuts, root: usize, whole: Option<Range>, own: Range) -> Built {
        let (rank, tree) = (flow.cx.rank, self.tree(flow.cx, root));
        let shares = relay(flow, &tree, cuts, whole, own)?;
        tree.parent.into_iter().for_each(|parent| flow.recv(parent, shares(tree.held.clone())));
        tree.children.into_iter().rev().for_each(|(child, ranks)| flow.send(child, shares(ranks)));
        flow.builder.copy(shares(rank..rank + 1), own);
        Ok(())
    }
}

/// Finds room for the shares that pass through this rank, and returns where those of some ranks lie.
fn relay<'a>(
    flow: &mut Flow,
    tree: &Binomial,
    cuts: &'a Cuts,
    whole: Option<Range>,
    own: Range,
) -> Result<impl Fn(Interval) -> Range + use<'a>, PlanError> {
    let positions = cuts.shares(tree.held.clone());
    let held = if tree.children.is_empty() && tree.parent.is_some() {
        Values::within(own, positions, Form::Element, flow.traits)
    } else {
        let whole = whole.map(|whole| Values::within(whole, 0..cuts.total(), Form::Element, flow.traits));
        flow.place(positions, Form::Element, whole)?
    };
    Ok(move |ranks| held.at(cuts.shares(ranks)).range)
}

/// Which way shares travel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Gather,
    Scatter,
}

impl Direction {
    /// The buffer of the root's vector, and that of a rank's own share.
    fn buffers(self) -> (Buffer, Buffer) {
        if self == Self::Gather { (Buffer::Recv, Buffer::Send) } else { (Buffer::Send, Buffer::Recv) }
    }
}

/// What the forms with equal and with varying counts have in common.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub direction: Direction,
    /// The length of this rank's share.
    pub bytes: usize,
    pub root: usize,
    pub in_place: bool,
}

pub(crate) struct Args {
    transfer: Transfer,
    cuts: Cuts,
    load: Load,
}

pub(crate) struct Equal;

impl Family for Equal {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] = &[
        Method {
            name: "direct",
            unfit: |_, _| None,
            cost: |_, args| Route::Direct.cost(&args.load),
            build: |cx, args, builder| build_equal(cx, args, builder, Route::Direct),
        },
        Method {
            name: "binomial",
            unfit: |_, _| None,
            cost: |_, args| Route::Binomial.cost(&args.load),
            build: |cx, args, builder| build_equal(cx, args, builder, Route::Binomial),
        },
    ];
}

fn build_equal(cx: &Context, Args { transfer, cuts, .. }: &Args, builder: &mut Builder, route: Route) -> Built {
    let &Transfer { direction, bytes, root, in_place } = transfer;
    let (whole_buffer, own_buffer) = direction.buffers();
    let whole = (cx.rank == root).then_some(Range::new(whole_buffer, 0, cuts.total()));
    let own = whole.filter(|_| in_place).map_or(Range::new(own_buffer, 0, bytes), |whole| whole.block(root, bytes));
    let flow = &mut Flow::new(cx, builder, BYTES);
    match direction {
        Direction::Gather => route.gather(flow, cuts, root, whole, own),
        Direction::Scatter => route.scatter(flow, cuts, root, whole, own),
    }
}

pub(crate) fn plan_equal(cx: &Context, transfer: Transfer, selector: &mut Selector) -> Result<Algorithm, PlanError> {
    let cuts = Cuts::even(product(transfer.bytes, cx.ranks)?, cx.ranks);
    selector.run::<Equal>(cx, &Args { transfer, load: Load::new(cx, &cuts, BYTES), cuts })
}

pub(crate) struct Varying;

impl Family for Varying {
    /// The root alone has a table of blocks.
    type Args<'a> = (Transfer, Option<Table>);
    const METHODS: &'static [Method<Self>] = &[Method {
        name: "direct",
        unfit: |_, _| None,
        // No length is known to all ranks.
        cost: |cx, _| Route::Direct.cost(&Load::new(cx, &Cuts::even(0, cx.ranks), BYTES)),
        build: build_varying,
    }];
}

/// Empty blocks are sent too: only so can a rank and the root find that they disagree on a length.
fn build_varying(cx: &Context, &(transfer, blocks): &(Transfer, Option<Table>), builder: &mut Builder) -> Built {
    let Transfer { direction, bytes, root, in_place } = transfer;
    let own = Range::new(direction.buffers().1, 0, bytes);
    let gathers = direction == Direction::Gather;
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
    transfer: Transfer,
    blocks: Option<&Blocks>,
    selector: &mut Selector,
) -> Result<Algorithm, PlanError> {
    let table = match blocks {
        _ if cx.rank != transfer.root => None,
        Some(blocks) => Some(selector.builder.blocks(transfer.direction.buffers().0, blocks, cx.ranks)?),
        None => return Err(PlanError::Invalid("the root has no counts; give it one for each rank")),
    };
    selector.run::<Varying>(cx, &(transfer, table))
}
