//! Reduce-scatter: its arguments and its algorithms, on which those of large allreduces and reduces are built.

mod binomial;
mod circulant;
pub(super) mod halving;
mod hierarchical;
mod pairwise;
mod ring;

use binomial::ReduceThenScatter;
pub(super) use circulant::Circulant;
pub(super) use halving::Halving;
pub(super) use hierarchical::Hierarchical;
pub(super) use pairwise::Pairwise;
pub(super) use ring::Ring;

use super::vector::{Built, CostInput, Operand, Partition, ReduceBuilder, Values, unless_ordered};
use crate::call::{ReductionTraits, Shares};
use crate::schedule::Buffer;
use crate::select::{Algorithm, AlgorithmId, Context, Family, PlanError, Selector, product};

/// One rank's part in a reduce-scatter.
pub(super) struct Task<'a> {
    pub partition: &'a Partition,
    /// The whole vector.
    pub input: Values,
    /// This rank's share. It is that of `input` or `spare`, or disjoint from both.
    pub output: Values,
    /// A whole vector that may be overwritten. It is `input`, or disjoint from it.
    pub spare: Option<Values>,
}

/// A way to leave each rank its share of the reduced vector.
pub(super) trait ReduceScatterAlgorithm {
    const NAME: &str;
    /// Whether it can follow the tree of ordered reductions.
    const KEEPS_ORDER: bool;

    fn cost(sizes: &CostInput) -> f64;

    /// Lists the steps, for two ranks or more.
    fn build_for_several(out: &mut ReduceBuilder, task: &Task) -> Built;

    fn unfit(traits: ReductionTraits) -> Option<&'static str> {
        unless_ordered(traits).filter(|_| !Self::KEEPS_ORDER)
    }

    fn build(out: &mut ReduceBuilder, task: &Task) -> Built {
        if out.cx.ranks == 1 {
            return out.deliver(Operand::Here(task.input), task.output);
        }
        Self::build_for_several(out, task)
    }
}

pub(crate) struct Args {
    partition: Partition,
    sizes: CostInput,
    in_place: bool,
}

pub(crate) struct ReduceScatter;

impl Family for ReduceScatter {
    type Args<'a> = Args;
    const ALGORITHMS: &'static [Algorithm<Self>] = &[
        method::<Pairwise>(),
        method::<Ring>(),
        method::<Circulant>(),
        method::<Halving>(),
        method::<Hierarchical>(),
        method::<ReduceThenScatter>(),
    ];
}

const fn method<S: ReduceScatterAlgorithm>() -> Algorithm<ReduceScatter> {
    Algorithm {
        name: S::NAME,
        unfit: |_, args| S::unfit(args.sizes.traits),
        cost: |_, args| S::cost(&args.sizes),
        build: |cx, Args { partition, sizes, in_place }, builder| {
            let [input, _] = Values::input_and_output(partition.total(), *in_place, sizes.traits)?;
            let front = Values::callers(Buffer::Recv, partition.share(cx.rank), sizes.traits)?;
            // In place, the front holds other ranks' input until that has been sent, so the result moves there last.
            let output = if *in_place { input.at(front.positions()) } else { front };
            let task = Task { partition, input, output, spare: in_place.then_some(input) };
            S::build(&mut ReduceBuilder::new(cx, builder, sizes.traits), &task)?;
            builder.copy(output.range, front.range);
            Ok(())
        },
    }
}

pub(crate) fn plan(
    cx: &Context,
    shares: Shares,
    traits: ReductionTraits,
    in_place: bool,
    selector: &mut Selector,
) -> Result<AlgorithmId, PlanError> {
    let partition = match shares {
        Shares::Equal(count) => Partition::even(product(count, cx.ranks)?, cx.ranks),
        Shares::Uneven(counts) if counts.len() == cx.ranks => Partition::listed(counts.iter().copied())?,
        Shares::Uneven(counts) => {
            let (len, expected) = (counts.len(), cx.ranks);
            return Err(PlanError::ListLength { side: "receive", list: "counts", len, expected });
        }
    };
    selector.run::<ReduceScatter>(cx, &Args { sizes: CostInput::new(cx, &partition, traits), partition, in_place })
}
