//! Scan by recursive doubling, which follows the ordered tree.
//!
//! Each rank keeps the total of its run of 1, 2, 4 and more ranks. The total of the run to its left, where it has
//! one, goes in front of its result.
//!
//! Cost: ceil(log2 P) rounds of a whole vector. Scratch: up to four vectors, and none at two ranks.

use super::{Args, Scan};
use crate::algorithms::vector::{Built, Flow, Operand, Side, distances};
use crate::plan::{Context, Method};
use crate::schedule::{Builder, Form};

pub(super) const DOUBLING: Method<Scan> = Method {
    name: "doubling",
    unfit: |_, _| None,
    cost: |_, Args { load, .. }| {
        let partials = load.vector * load.widening;
        distances(load.ranks).map(|_| load.model.flat(1.0, partials) + load.reduce(partials)).sum()
    },
    build,
};

/// What each piece of scratch is for. The totals take turns, since one is being sent while the next is made.
const TOTALS: [usize; 2] = [0, 1];
const LEFT_TOTAL: usize = 2;
const RESULT: usize = 3;

fn build(cx: &Context, &Args { ref load, inclusive, input, output, .. }: &Args, builder: &mut Builder) -> Built {
    let flow = &mut Flow::new(cx, builder, load.traits);
    let mut rooms = [None; 4];
    let mut room = |flow: &mut Flow, purpose: usize, form| {
        flow.reuse(&mut rooms[purpose], input.positions().len(), input.positions(), form)
    };
    let (mut total, mut result) = (input, inclusive.then_some(input));
    for (round, distance) in distances(cx.ranks).enumerate() {
        let (peer, form) = (cx.rank ^ distance, if distance == 1 { Form::Element } else { Form::Partial });
        let side = Side::of(peer, cx.rank);
        let ranks_follow = cx.rank | (2 * distance - 1) < cx.ranks - 1;
        if ranks_follow || side == Side::Right && peer < cx.ranks {
            flow.send(peer, total.range);
        }
        let mut incoming = Operand::From(peer, form);
        if ranks_follow {
            if side == Side::Left {
                let kept = room(flow, LEFT_TOTAL, form)?;
                flow.recv(peer, kept.range);
                incoming = Operand::Here(kept);
            }
            let joined = room(flow, TOTALS[round % 2], Form::Partial)?;
            flow.combine(Operand::Here(total), incoming, side, joined)?;
            total = joined;
        }
        if side == Side::Left {
            let into = if cx.rank < 2 * distance { output } else { room(flow, RESULT, Form::Partial)? };
            match result.replace(into) {
                Some(so_far) => flow.combine(Operand::Here(so_far), incoming, side, into)?,
                None => flow.deliver(incoming, into)?,
            }
        }
    }
    if cx.rank == 0 && inclusive {
        flow.builder.copy(input.range, output.range);
    }
    Ok(())
}
