//! Bruck's alltoall (Bruck, Ho, Kipnis, Upfal and Weathersby, 1997), with a radix r.
//!
//! Blocks are indexed by how far around the ring they must go. Round k moves each by its kth digit in base r, so
//! blocks that share a digit share a message. It suits small blocks on any layout, in place or not.
//!
//! Cost: ceil(log_r P) rounds of r - 1 messages, each round moving (r - 1) / r of the buffer; scratch of 3 P blocks.

use super::slots::{Slots, pack, unpack};
use crate::algorithm::{Built, Context};
use crate::algorithms::exchange::{BlockOf, ahead, behind};
use crate::call::{PlanError, product};
use crate::cost::rounds;
use crate::schedule::{Builder, Range};

/// The user's radix or else the cheapest, and its cost.
pub(crate) fn choose(cx: &Context, slot_bytes: usize) -> (usize, f64) {
    let model = &cx.model;
    let all_bytes = model.ranks * slot_bytes as f64;
    let cost = |radix: usize| {
        let radix = radix.min(cx.ranks).max(2);
        let messages = (radix - 1) as f64;
        let bytes = all_bytes * messages / radix as f64;
        let round = model.flat(messages, bytes) + 2.0 * messages * model.copy(bytes / messages);
        (radix, rounds(cx.ranks, radix) * round + model.copy(all_bytes) + model.ranks * model.copy(slot_bytes as f64))
    };
    if let Some(radix) = cx.radix {
        return cost(radix);
    }
    let radixes =
        (2..=6).map(|power| 1 << power).take_while(|&radix| radix < cx.ranks && over_connections(cx, radix).is_none());
    radixes.map(cost).fold(cost(2), |best, next| if next.1 < best.1 { next } else { best })
}

fn over_connections(cx: &Context, radix: usize) -> Option<&'static str> {
    cx.model.over_connections(2.0 * (radix - 1) as f64 * rounds(cx.ranks, radix))
}

/// The caller takes `more` slots of scratch for each rank.
pub(crate) fn over_budget(cx: &Context, slot_bytes: usize, more: f64) -> Option<&'static str> {
    let scratch = cx.model.over_scratch((3.0 + more) * cx.model.ranks * slot_bytes as f64);
    scratch.or_else(|| (cx.model.nodes > 1.0).then(|| over_connections(cx, choose(cx, slot_bytes).0))?)
}

/// Exchanges blocks of at most `slot_bytes`.
pub(crate) fn build(
    cx: &Context,
    builder: &mut Builder,
    slot_bytes: usize,
    from: impl BlockOf,
    into: impl BlockOf,
) -> Built {
    if slot_bytes == 0 {
        return Ok(());
    }
    let (rank, ranks, radix) = (cx.rank, cx.ranks, choose(cx, slot_bytes).0);
    let all_bytes = product(ranks, slot_bytes)?;
    let work = Slots { range: builder.scratch(all_bytes)?, slot_bytes };
    let (outgoing, incoming) = (builder.scratch(all_bytes)?, builder.scratch(all_bytes)?);
    pack(builder, work, [rank].into_iter().chain(ahead(rank, ranks)), from);
    builder.fence();
    let mut weight = 1;
    while weight < ranks {
        let period = weight.saturating_mul(radix);
        let distances = (weight..ranks.min(period)).step_by(weight);
        let mut used = 0;
        for distance in distances.clone() {
            let first = used;
            for part in with_digit(builder, work, distance, weight, period)? {
                builder.copy(part, outgoing.part(used, part.len));
                used += part.len;
            }
            builder.send((rank + distance) % ranks, 0, outgoing.part(first, used - first));
            builder.recv((rank + ranks - distance) % ranks, 0, incoming.part(first, used - first));
        }
        used = 0;
        for distance in distances {
            for part in with_digit(builder, work, distance, weight, period)? {
                builder.copy(incoming.part(used, part.len), part);
                used += part.len;
            }
        }
        builder.fence();
        weight = period;
    }
    unpack(builder, work, [rank].into_iter().chain(behind(rank, ranks)), into);
    Ok(())
}

/// The slots whose digit of `weight` is that of `first`: a run in each `period`, and a last one cut short.
fn with_digit(
    builder: &mut Builder,
    work: Slots,
    first: usize,
    weight: usize,
    period: usize,
) -> Result<[Range; 2], PlanError> {
    let slots = work.range.len / work.slot_bytes;
    let whole_runs = (slots - first).checked_sub(weight).map_or(0, |beyond| beyond / period + 1);
    let rest = slots.min(first.saturating_add(whole_runs.saturating_mul(period)));
    Ok([work.columns(builder, first, weight, whole_runs, period.min(slots))?, work.run(rest, slots - rest)])
}
