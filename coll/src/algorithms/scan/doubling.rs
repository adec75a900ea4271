//! Scan by recursive doubling, which follows the ordered tree.
//!
//! Each rank keeps the total of its run of 1, 2, 4 and more ranks. The total of the run to its left, where it has
//! one, goes in front of its result.
//!
//! Cost: ceil(log2 P) rounds of a whole vector. Scratch: up to four vectors, and none at two ranks.

use super::Args;
use crate::algorithm::{Algorithm, Built, Context};
use crate::algorithms::vector::{Operand, ReduceBuilder, Side, distances};
use crate::schedule::{Builder, Form};

pub(super) const DOUBLING: Algorithm<Args> = Algorithm {
    name: "doubling",
    cost: |_, Args { sizes, .. }| {
        let partials = sizes.vector * sizes.widening;
        distances(sizes.ranks).map(|_| sizes.model.flat(1.0, partials) + sizes.reduce(partials)).sum()
    },
    build,
    ..Algorithm::GENERAL
};

/// What each piece of scratch is for. The totals take turns, since one is being sent while the next is made.
const TOTALS: [usize; 2] = [0, 1];
const LEFT_TOTAL: usize = 2;
const RESULT: usize = 3;

fn build(cx: &Context, &Args { inclusive, input, output, .. }: &Args, builder: &mut Builder) -> Built {
    let out = &mut ReduceBuilder::new(cx, builder);
    let mut rooms = [None; 4];
    let mut room = |out: &mut ReduceBuilder, purpose: usize, form| {
        out.reuse(&mut rooms[purpose], input.positions().len(), input.positions(), form)
    };
    let (mut total, mut result) = (input, inclusive.then_some(input));
    for (round, distance) in distances(cx.ranks).enumerate() {
        let (peer, form) = (cx.rank ^ distance, if distance == 1 { Form::Element } else { Form::Partial });
        let side = Side::of(peer, cx.rank);
        let ranks_follow = cx.rank | (2 * distance - 1) < cx.ranks - 1;
        if ranks_follow || side == Side::Right && peer < cx.ranks {
            out.send(peer, total.range);
        }
        let mut incoming = Operand::From(peer, form);
        if ranks_follow {
            if side == Side::Left {
                let kept = room(out, LEFT_TOTAL, form)?;
                out.recv(peer, kept.range);
                incoming = Operand::Here(kept);
            }
            let joined = room(out, TOTALS[round % 2], Form::Partial)?;
            out.combine(Operand::Here(total), incoming, side, joined)?;
            total = joined;
        }
        if side == Side::Left {
            let into = if cx.rank < 2 * distance { output } else { room(out, RESULT, Form::Partial)? };
            match result.replace(into) {
                Some(so_far) => out.combine(Operand::Here(so_far), incoming, side, into)?,
                None => out.deliver(incoming, into)?,
            }
        }
    }
    if cx.rank == 0 && inclusive {
        out.builder.copy(input.range, output.range);
    }
    Ok(())
}
