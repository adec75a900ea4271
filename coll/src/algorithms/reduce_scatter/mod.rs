//! Reduce-scatter: its arguments and its algorithms, on which those of large allreduces and reduces are built.

mod binomial;
mod circulant;
pub(super) mod halving;
mod hierarchical;
pub(super) mod nested;
mod pairwise;
mod ring;

pub(super) use circulant::CIRCULANT;
pub(super) use halving::HALVING;
pub(super) use hierarchical::HIERARCHICAL;
pub(super) use pairwise::PAIRWISE;
pub(super) use ring::RING;

use super::vector::{CostInput, Operand, Partition, ReduceBuilder, Values};
use crate::algorithm::{Algorithm, Built, Context, Planned, Selector};
use crate::call::{ReductionTraits, Shares, one_each, product};
use crate::schedule::{Buffer, Builder};

/// One rank's part in a reduce-scatter.
#[derive(Clone)]
pub(crate) struct Args {
    pub partition: Partition,
    pub sizes: CostInput,
    /// The whole vector.
    pub input: Values,
    /// This rank's share. It is that of `input` or `spare`, or disjoint from both.
    pub output: Values,
    /// A whole vector that may be overwritten. It is `input`, or disjoint from it.
    pub spare: Option<Values>,
}

/// Each is written for two ranks or more, and is run through [`build`].
pub(crate) const ALGORITHMS: &[Algorithm<Args>] =
    &[PAIRWISE, RING, CIRCULANT, HALVING, HIERARCHICAL, binomial::BINOMIAL, nested::NESTED];

pub(super) fn build(algorithm: &Algorithm<Args>, cx: &Context, args: &Args, builder: &mut Builder) -> Built {
    if cx.ranks == 1 {
        return ReduceBuilder::new(cx, builder).deliver(Operand::Here(args.input), args.output);
    }
    (algorithm.build)(cx, args, builder)
}

pub(crate) fn plan(
    cx: &Context,
    shares: Shares,
    traits: ReductionTraits,
    in_place: bool,
    selector: &mut Selector,
) -> Planned {
    let partition = match shares {
        Shares::Equal(count) => Partition::even(product(count, cx.ranks)?, cx.ranks),
        Shares::Uneven(counts) => {
            one_each("receive", "counts", counts.len(), cx.ranks)?;
            Partition::listed(counts.iter().copied())?
        }
    };
    let [input, _] = Values::input_and_output(partition.total(), in_place, traits)?;
    let front = Values::callers(Buffer::Recv, partition.share(cx.rank), traits)?;
    // In place, the front holds other ranks' input until that has been sent, so the result moves there last.
    let output = if in_place { input.at(front.positions()) } else { front };
    let sizes = CostInput::new(cx, &partition, traits);
    let args = Args { partition, sizes, input, output, spare: in_place.then_some(input) };
    let chosen = selector.choose(ALGORITHMS, cx, &args)?;
    build(&ALGORITHMS[usize::from(chosen.number)], cx, &args, selector.builder)?;
    selector.builder.copy(output.range, front.range);
    Ok(chosen)
}
