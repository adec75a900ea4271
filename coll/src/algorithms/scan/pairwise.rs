//! Scan in which each rank takes one share of all ranks' vectors, scans those alone, and hands the results back.
//!
//! Cost: two rounds of P - 1 messages a rank, and two vectors sent. A vector's worth of reducing, or (log2 P) / 2
//! times that to follow the ordered tree. Scratch: a vector, and another of wide partial results.

use super::{Args, Scan};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::{Built, Flow, Operand, Side, distances};
use crate::plan::{Context, Method, rounds};
use crate::schedule::{Builder, Form};

pub(super) const PAIRWISE: Method<Scan> = Method {
    name: "pairwise",
    unfit: |_, _| None,
    cost: |_, Args { load, .. }| {
        let passes = if load.traits.ordered { rounds(load.ranks, 2) / 2.0 } else { 1.0 };
        2.0 * load.model.all_pairs(load.share)
            + load.model.turns(2.0 * (load.model.ranks - 1.0))
            + passes * load.model.ranks * load.model.reduce(load.share * load.widening)
    },
    build,
};

fn build(cx: &Context, &Args { ref cuts, ref load, inclusive, input, output }: &Args, builder: &mut Builder) -> Built {
    let flow = &mut Flow::new(cx, builder, load.traits);
    let (rank, ranks, share) = (cx.rank, cx.ranks, cuts.share(cx.rank));
    // The scan up to rank `i` is the result of rank `i + shift`.
    let shift = usize::from(!inclusive);
    let inputs = ranks - shift;
    if rank < inputs {
        ahead(rank, ranks).for_each(|peer| flow.send(peer, input.at(cuts.share(peer)).range));
    }
    let slots = (0..inputs).map(|_| flow.place(share.clone(), Form::Element, None)).collect::<Result<Vec<_>, _>>()?;
    behind(rank, ranks).filter(|&peer| peer < inputs).for_each(|peer| flow.recv(peer, slots[peer].range));

    let mut scanned = slots.clone();
    if let Some(own) = scanned.get_mut(rank) {
        *own = input.at(share.clone());
    }
    let mut prepend = |flow: &mut Flow, before: usize, index: usize| {
        let so_far = scanned[index];
        let spare = if so_far.form == Form::Partial { so_far } else { slots[index] };
        scanned[index] = flow.place(share.clone(), Form::Partial, Some(spare))?;
        flow.combine(Operand::Here(so_far), Operand::Here(scanned[before]), Side::Left, scanned[index])
    };
    if load.traits.ordered {
        for distance in distances(inputs) {
            let mut right_runs = (0..inputs).filter(|index| index & distance != 0);
            right_runs.try_for_each(|index| prepend(flow, (index & !(distance - 1)) - 1, index))?;
        }
    } else {
        (1..inputs).try_for_each(|index| prepend(flow, index - 1, index))?;
    }

    for (index, mut result) in scanned.into_iter().enumerate() {
        if index + shift == rank {
            flow.deliver(Operand::Here(result), output.at(share.clone()))?;
            continue;
        }
        if result.form == Form::Partial {
            flow.deliver(Operand::Here(result), slots[index])?;
            result = slots[index];
        }
        flow.send(index + shift, result.range);
    }
    if rank >= shift {
        behind(rank, ranks).for_each(|peer| flow.recv(peer, output.at(cuts.share(peer)).range));
    }
    Ok(())
}
