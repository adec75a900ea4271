//! Allreduce by recursive doubling: neighbouring runs of 1, 2, 4 and more ranks trade their whole results.
//!
//! Every rank computes the ordered tree. Where the last run is short, each of its ranks serves several of the run
//! before it, and those pass the result on to any that are left.
//!
//! Cost: ceil(log2 P) rounds of a whole vector, and a few more if the last run is under a quarter full.
//! Scratch: two vectors; at two ranks none, or one in place.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{CostInput, Operand, RankOrder, ReduceBuilder, Side, Values, distances};
use crate::cost::rounds;
use crate::schedule::Form;

/// How many ranks one rank serves in a round.
const FAN_OUT: usize = 4;

pub(super) const DOUBLING: Algorithm<Args> = Algorithm {
    name: "doubling",
    cost: |_, Args { sizes, .. }| {
        cost(sizes, sizes.ranks, |distance, bytes| sizes.trade(distance, bytes)) + sizes.announcing()
    },
    build: |cx, args, builder| {
        let out = &mut ReduceBuilder::new(cx, builder);
        build(out, &RankOrder::all(cx, out.traits.ordered), args.input, args.output)
    },
    ..Algorithm::GENERAL
};

/// The time for a group of `size`, given that of trading some bytes at some distance.
pub(super) fn cost(sizes: &CostInput, size: usize, trade: impl Fn(usize, f64) -> f64) -> f64 {
    let partials = sizes.vector * sizes.widening;
    let round = |distance: usize| {
        let last_run = (size % (2 * distance)).saturating_sub(distance);
        let served = if last_run == 0 { 1 } else { distance.div_ceil(last_run) };
        let more_rounds = (rounds(served, FAN_OUT) - 1.0).max(0.0);
        let more_messages = served.min(FAN_OUT) as f64 - 1.0;
        trade(distance, if distance == 1 { sizes.vector } else { partials })
            + sizes.reduce(partials)
            + (sizes.alone(more_messages, more_messages * partials) - sizes.model.latency()).max(0.0)
            + more_rounds * sizes.alone(FAN_OUT as f64, FAN_OUT as f64 * partials)
    };
    distances(size).map(round).sum()
}

/// Reduces the `input` of all of `group`, which has the same form on each, into the `output` of each.
pub(super) fn build(out: &mut ReduceBuilder, group: &RankOrder, input: Values, output: Values) -> Built {
    let (own, size) = (group.own, group.size());
    // Nothing is written while it is being sent: with both ends doing so, neither could begin to receive.
    let mut rooms = [None; 2];
    let mut next_room = |out: &mut ReduceBuilder, form| {
        rooms.swap(0, 1);
        out.reuse(&mut rooms[0], input.positions().len(), input.positions(), form)
    };
    let (mut held, mut ended) = (input, false);
    for distance in distances(size) {
        let left = own & !(2 * distance - 1);
        let right = left + distance;
        let Some(right_len) = size.checked_sub(right).filter(|&len| len > 0).map(|len| len.min(distance)) else {
            continue;
        };
        ended = 2 * distance >= size && !(out.traits.average && out.is_wide());
        if ended && held.range == output.range {
            let copy = next_room(out, held.form)?;
            out.builder.copy(held.range, copy.range);
            held = copy;
        }
        let into = if ended { output } else { next_room(out, Form::Partial)? };
        let form_of = |len| if len == 1 { input.form } else { Form::Partial };
        // The left run is laid out in rows as long as the right one, whose ranks serve a column each.
        let (row, column) =
            if own < right { ((own - left) / right_len, (own - left) % right_len) } else { (0, own - right) };
        let in_row = |row| Some(left + row * right_len + column).filter(|&at| at < right).map(|at| group.ranks[at]);
        let rows_from = |first| (first..first + FAN_OUT).filter_map(in_row);
        if own >= right {
            rows_from(0).for_each(|peer| out.send(peer, held.range));
            let incoming = Operand::From(group.ranks[left + column], form_of(distance));
            out.combine(Operand::Here(held), incoming, Side::Left, into)?;
        } else {
            let server = group.ranks[right + column];
            if row == 0 {
                out.send(server, held.range);
            }
            match (row / FAN_OUT).checked_sub(1).and_then(in_row) {
                Some(parent) => out.recv(parent, into.range),
                None => {
                    out.combine(Operand::Here(held), Operand::From(server, form_of(right_len)), Side::Right, into)?
                }
            }
            rows_from((row + 1) * FAN_OUT).for_each(|peer| out.send(peer, into.range));
        }
        held = into;
    }
    if ended { Ok(()) } else { out.deliver(Operand::Here(held), output) }
}
