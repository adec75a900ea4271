//! Scan in which each rank takes one share of all ranks' vectors, scans those alone, and hands the results back.
//!
//! Cost: two rounds of P - 1 messages a rank, and two vectors sent. A vector's worth of reducing, or (log2 P) / 2
//! times that to follow the ordered tree. Scratch: a vector, and another of wide partial results.

use super::Args;
use crate::algorithm::{Algorithm, Built, Context};
use crate::algorithms::exchange::{ahead, behind};
use crate::algorithms::vector::{Operand, ReduceBuilder, Side, distances};
use crate::cost::rounds;
use crate::schedule::{Builder, Form};

pub(super) const PAIRWISE: Algorithm<Args> = Algorithm {
    name: "pairwise",
    over_budget: |cx, _| cx.model.over_all_pairs(),
    cost: |_, Args { sizes, .. }| {
        let passes = if sizes.traits.ordered { rounds(sizes.ranks, 2) / 2.0 } else { 1.0 };
        2.0 * sizes.model.all_pairs(sizes.share)
            + sizes.model.turns(2.0 * (sizes.model.ranks - 1.0))
            + passes * sizes.model.ranks * sizes.model.reduce(sizes.share * sizes.widening)
    },
    build,
    ..Algorithm::GENERAL
};

fn build(
    cx: &Context,
    &Args { ref partition, ref sizes, inclusive, input, output }: &Args,
    builder: &mut Builder,
) -> Built {
    let out = &mut ReduceBuilder::new(cx, builder);
    let (rank, ranks, share) = (cx.rank, cx.ranks, partition.share(cx.rank));
    // The scan up to rank `i` is the result of rank `i + shift`.
    let shift = usize::from(!inclusive);
    let inputs = ranks - shift;
    if rank < inputs {
        ahead(rank, ranks).for_each(|peer| out.send(peer, input.at(partition.share(peer)).range));
    }
    let slots = (0..inputs).map(|_| out.place(share.clone(), Form::Element, None)).collect::<Result<Vec<_>, _>>()?;
    behind(rank, ranks).filter(|&peer| peer < inputs).for_each(|peer| out.recv(peer, slots[peer].range));

    let mut scanned = slots.clone();
    if let Some(own) = scanned.get_mut(rank) {
        *own = input.at(share.clone());
    }
    let mut prepend = |out: &mut ReduceBuilder, before: usize, index: usize| {
        let so_far = scanned[index];
        let spare = if so_far.form == Form::Partial { so_far } else { slots[index] };
        scanned[index] = out.place(share.clone(), Form::Partial, Some(spare))?;
        out.combine(Operand::Here(so_far), Operand::Here(scanned[before]), Side::Left, scanned[index])
    };
    if sizes.traits.ordered {
        for distance in distances(inputs) {
            let mut right_runs = (0..inputs).filter(|index| index & distance != 0);
            right_runs.try_for_each(|index| prepend(out, (index & !(distance - 1)) - 1, index))?;
        }
    } else {
        (1..inputs).try_for_each(|index| prepend(out, index - 1, index))?;
    }

    for (index, mut result) in scanned.into_iter().enumerate() {
        if index + shift == rank {
            out.deliver(Operand::Here(result), output.at(share.clone()))?;
            continue;
        }
        if result.form == Form::Partial {
            out.deliver(Operand::Here(result), slots[index])?;
            result = slots[index];
        }
        out.send(index + shift, result.range);
    }
    if rank >= shift {
        behind(rank, ranks).for_each(|peer| out.recv(peer, output.at(partition.share(peer)).range));
    }
    Ok(())
}
