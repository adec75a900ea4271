//! Allreduce by the nested reduce-scatter and allgather, with the shares dealt so that each message is one stretch.
//!
//! Cost: two rounds for each tier, of at most seven messages. Two vectors cross from each domain but one, at every
//! level, which is the least possible. No scratch, unless partial results are wide. It cannot keep rank order.

use super::Args;
use crate::algorithm::Algorithm;
use crate::algorithms::vector::{Deal, Operand, ReduceBuilder, Tiers, unless_ordered};
use crate::algorithms::{allgather, reduce_scatter};

pub(super) const NESTED: Algorithm<Args> = Algorithm {
    name: "nested",
    unfit: |_, args| unless_ordered(args.sizes.traits),
    cost: |cx, Args { sizes, .. }| {
        reduce_scatter::nested::cost(cx, sizes, Deal::ByLineage) + allgather::nested::cost(cx, sizes, Deal::ByLineage)
    },
    build: |cx, &Args { input, output, ref scatter, .. }, builder| {
        let (out, tiers) = (&mut ReduceBuilder::new(cx, builder), &Tiers::new(cx, &scatter.partition, Deal::ByLineage));
        if cx.ranks == 1 {
            return out.deliver(Operand::Here(input), output);
        }
        reduce_scatter::nested::build(out, &reduce_scatter::Args { output, ..scatter.clone() }, tiers)?;
        allgather::nested::build(out, tiers, None, |positions| output.at(positions).range);
        Ok(())
    },
    ..Algorithm::GENERAL
};
