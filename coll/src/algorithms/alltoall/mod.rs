//! Alltoall: its arguments and its algorithms.

pub(super) mod bruck;
pub(super) mod hierarchical;
pub(crate) mod indexed;
mod slots;
mod straight;

use crate::algorithm::{Algorithm, Context, Planned, Selector};
use crate::call::product;
use crate::schedule::{Buffer, Builder, Range};

pub(crate) struct Args {
    pub block_bytes: usize,
    /// The whole input, which in place is also the output.
    pub input: Range,
    pub output: Range,
}

impl Args {
    fn in_place(&self) -> bool {
        self.input == self.output
    }

    fn sent(&self, peer: usize) -> Range {
        self.input.block(peer, self.block_bytes)
    }

    fn received(&self, peer: usize) -> Range {
        self.output.block(peer, self.block_bytes)
    }
}

pub(crate) const ALGORITHMS: &[Algorithm<Args>] = &[
    straight::DIRECT,
    straight::LINEAR,
    straight::PERMUTED,
    straight::PAIRWISE,
    Algorithm {
        name: "bruck",
        over_budget: |cx, args| bruck::over_budget(cx, args.block_bytes, 0.0),
        cost: |cx, args| bruck::choose(cx, args.block_bytes).1,
        build: |cx, args, builder| {
            bruck::build(cx, builder, args.block_bytes, |_, peer| args.sent(peer), |_, peer| args.received(peer))
        },
        ..Algorithm::GENERAL
    },
    Algorithm {
        name: "hierarchical",
        over_budget: |cx, args| hierarchical::over_budget(cx, args.block_bytes, 0.0),
        cost: |cx, args| hierarchical::cost(cx, args.block_bytes),
        build: |cx, args, builder| {
            hierarchical::build(cx, builder, args.block_bytes, |_, peer| args.sent(peer), |_, peer| args.received(peer))
        },
        ..Algorithm::GENERAL
    },
    Algorithm {
        name: "indexed",
        cost: |cx, args| indexed::cost(cx, args.block_bytes),
        build: |cx, args, builder| {
            let (from, into) = (|_: &Builder, peer| args.sent(peer), |_: &Builder, peer| args.received(peer));
            indexed::build(cx, builder, args.in_place(), from, into, |_, _| args.block_bytes)
        },
        ..Algorithm::GENERAL
    },
];

pub(crate) fn plan(cx: &Context, block_bytes: usize, in_place: bool, selector: &mut Selector) -> Planned {
    let output = Range::new(Buffer::Recv, 0, product(block_bytes, cx.ranks)?);
    let input = if in_place { output } else { Range { buffer: Buffer::Send, ..output } };
    selector.run(ALGORITHMS, cx, &Args { block_bytes, input, output })
}
