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

use super::vector::{Built, Cuts, Flow, Load, Operand, Values, unless_ordered};
use crate::call::{ReductionTraits, Shares};
use crate::plan::{Algorithm, Context, Family, Method, PlanError, Selector, product};
use crate::schedule::Buffer;

/// One rank's part in a reduce-scatter.
pub(super) struct Task<'a> {
    pub cuts: &'a Cuts,
    /// The whole vector.
    pub input: Values,
    /// This rank's share. It is that of `input` or `spare`, or disjoint from both.
    pub output: Values,
    /// A whole vector that may be overwritten. It is `input`, or disjoint from it.
    pub spare: Option<Values>,
}

/// A way to leave each rank its share of the reduced vector.
pub(super) trait Scatterer {
    const NAME: &str;
    /// Whether it can follow the tree of ordered reductions.
    const KEEPS_ORDER: bool;

    fn cost(load: &Load) -> f64;

    /// Lists the steps, for two ranks or more.
    fn build_for_several(flow: &mut Flow, task: &Task) -> Built;

    fn unfit(traits: ReductionTraits) -> Option<&'static str> {
        unless_ordered(traits).filter(|_| !Self::KEEPS_ORDER)
    }

    fn build(flow: &mut Flow, task: &Task) -> Built {
        if flow.cx.ranks == 1 {
            return flow.deliver(Operand::Here(task.input), task.output);
        }
        Self::build_for_several(flow, task)
    }
}

pub(crate) struct Args {
    cuts: Cuts,
    load: Load,
    in_place: bool,
}

pub(crate) struct ReduceScatter;

impl Family for ReduceScatter {
    type Args<'a> = Args;
    const METHODS: &'static [Method<Self>] = &[
        method::<Pairwise>(),
        method::<Ring>(),
        method::<Circulant>(),
        method::<Halving>(),
        method::<Hierarchical>(),
        method::<ReduceThenScatter>(),
    ];
}

const fn method<S: Scatterer>() -> Method<ReduceScatter> {
    Method {
        name: S::NAME,
        unfit: |_, args| S::unfit(args.load.traits),
        cost: |_, args| S::cost(&args.load),
        build: |cx, Args { cuts, load, in_place }, builder| {
            let [input, _] = Values::input_and_output(cuts.total(), *in_place, load.traits)?;
            let front = Values::callers(Buffer::Recv, cuts.share(cx.rank), load.traits)?;
            // In place, the front holds other ranks' input until that has been sent, so the result moves there last.
            let output = if *in_place { input.at(front.positions()) } else { front };
            let task = Task { cuts, input, output, spare: in_place.then_some(input) };
            S::build(&mut Flow::new(cx, builder, load.traits), &task)?;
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
) -> Result<Algorithm, PlanError> {
    let cuts = match shares {
        Shares::Equal(count) => Cuts::even(product(count, cx.ranks)?, cx.ranks),
        Shares::Uneven(counts) if counts.len() == cx.ranks => Cuts::listed(counts.iter().copied())?,
        Shares::Uneven(counts) => {
            let (len, expected) = (counts.len(), cx.ranks);
            return Err(PlanError::ListLength { side: "receive", list: "counts", len, expected });
        }
    };
    selector.run::<ReduceScatter>(cx, &Args { load: Load::new(cx, &cuts, traits), cuts, in_place })
}
