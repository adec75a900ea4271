//! Alltoall: its arguments and its algorithms.

mod straight;

use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector, product};
use crate::schedule::{Buffer, Range};

pub(crate) struct Args {
    block_bytes: usize,
    in_place: bool,
    /// The whole input, which in place is also the output.
    input: Range,
    output: Range,
}

impl Args {
    fn sent(&self, peer: usize) -> Range {
        self.input.block(peer, self.block_bytes)
    }

    fn received(&self, peer: usize) -> Range {
        self.output.block(peer, self.block_bytes)
    }
}

pub(crate) struct Alltoall;

impl Family for Alltoall {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] =
        &[straight::DIRECT, straight::LINEAR, straight::PERMUTED, straight::PAIRWISE];
}

pub(crate) fn plan(
    cx: &Context,
    block_bytes: usize,
    in_place: bool,
    selector: &mut Selector,
) -> Result<Algorithm, PlanError> {
    let output = Range::new(Buffer::Recv, 0, product(block_bytes, cx.ranks)?);
    let input = if in_place { output } else { Range { buffer: Buffer::Send, ..output } };
    selector.run::<Alltoall>(cx, &Args { block_bytes, in_place, input, output })
}
