//! Reduce-scatter that reduces within each cache first, then each NUMA node, package and node, [tier by tier](Tiers).
//!
//! Cost: a round for each tier, with at most seven peers. Each share crosses from each other domain once, at every
//! level. Scratch: what a rank holds after the first tier, unless the caller's buffer serves. It cannot keep rank order.

use super::Args;
use crate::algorithm::{Algorithm, Built, Context};
use crate::algorithms::vector::{CostInput, Deal, Operand, ReduceBuilder, Side, Tiers, unless_ordered};
use crate::schedule::Form;

pub(crate) const NESTED: Algorithm<Args> = Algorithm {
    name: "nested",
    unfit: |_, args| unless_ordered(args.sizes.traits),
    cost: |cx, Args { sizes, .. }| {
        let first_tier = cx.layout.hierarchy().tiers().first().map_or(1, |tier| tier.fan_out) as f64;
        cost(cx, sizes, Deal::ByRank) + sizes.scratch(sizes.vector / first_tier * sizes.widening)
    },
    build: |cx, args, builder| {
        build(&mut ReduceBuilder::new(cx, builder), args, &Tiers::new(cx, &args.partition, Deal::ByRank))
    },
    ..Algorithm::GENERAL
};

pub(crate) fn cost(cx: &Context, sizes: &CostInput, deal: Deal) -> f64 {
    // Stretches are reduced side by side, but the operands of each in turn.
    let work = |messages: f64, bytes: f64| {
        sizes.in_turn(messages.min(7.0), bytes / messages) + messages * sizes.reduce(bytes / messages)
    };
    Tiers::cost(cx, sizes, deal, sizes.widening, work)
}

/// Leaves what this rank holds at the top in `args.output`, for two ranks or more.
pub(crate) fn build(out: &mut ReduceBuilder, args: &Args, Tiers(views): &Tiers) -> Built {
    let mut held = vec![args.input];
    for (tier, view) in views.iter().enumerate() {
        let mut values =
            Vec::from_iter(view.stretches.iter().map(|stretch| held[stretch.within].at(stretch.positions.clone())));
        for (stretch, values) in view.stretches.iter().zip(&values).filter(|(stretch, _)| stretch.holder != view.own) {
            out.send(view.rank(stretch.holder, stretch), values.range);
        }
        let kept = view.stretches.iter().zip(&mut values).filter(|(stretch, _)| stretch.holder == view.own);
        for (stretch, values) in kept.filter(|_| view.siblings().next().is_some()) {
            let (own, positions) = (*values, stretch.positions.clone());
            *values = match tier + 1 == views.len() {
                true => args.output.at(positions),
                false => {
                    out.place(positions, Form::Partial, if own.form == Form::Partial { Some(own) } else { args.spare })?
                }
            };
            let form = |child| if view.is_one_rank(child) { Form::Element } else { Form::Partial };
            let others =
                view.siblings().map(|child| (Operand::From(view.rank(child, stretch), form(child)), Side::Right));
            out.fold(Operand::Here(own), others, *values)?;
        }
        held = values;
    }
    Ok(())
}
