//! How algorithms describe themselves, and how one is chosen.

use selvedge_topo::Layout;

use super::{Collective, Extent, Model, PlanError, Settings};
use crate::call::Call;
use crate::schedule::Builder;

/// What every algorithm may read besides its collective's arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context<'a> {
    pub collective: Collective,
    /// Only `build` may depend on it.
    pub rank: usize,
    pub ranks: usize,
    pub layout: &'a Layout,
    pub model: Model,
    /// The user's radix, at least 2.
    pub radix: Option<usize>,
    /// The user's bound on peers in flight, 0 meaning all.
    pub throttle: Option<usize>,
    /// The position among its family of the algorithm that the user asks for.
    pub forced: Option<usize>,
    /// That of the one that was measured to be fastest, which gives way to the model's where it is unfit.
    pub tuned: Option<usize>,
}

impl<'a> Context<'a> {
    #[inline]
    pub fn new(
        collective: Collective,
        rank: usize,
        layout: &'a Layout,
        settings: &Settings,
    ) -> Result<Self, PlanError> {
        if rank >= layout.size() {
            return Err(PlanError::Invalid("the calling rank is not in the communicator"));
        }
        let choice = settings.overrides[collective as usize];
        let parameter = choice.and_then(|choice| choice.parameter);
        Ok(Self {
            collective,
            rank,
            ranks: layout.size(),
            layout,
            model: Model::new(layout, settings),
            radix: parameter.or(settings.radix).map(|radix| radix.max(2) as usize),
            throttle: parameter.or(settings.throttle).map(|throttle| throttle as usize),
            forced: choice.map(|choice| choice.number.into()),
            tuned: None,
        })
    }

    /// The same, with what the tuning says of `call`.
    #[inline]
    pub fn of_call(call: &Call, rank: usize, layout: &'a Layout, settings: &Settings) -> Result<Self, PlanError> {
        let mut cx = Self::new(call.collective(), rank, layout, settings)?;
        let extent = Extent { ranks: cx.ranks, nodes: layout.node_count(), ranks_per_node: cx.model.widest as usize };
        let rules = settings.tuning.iter().find(|tuned| cx.forced.is_none() && tuned.0 == extent);
        if let Some(choice) = rules.and_then(|(_, rules)| rules.choice(call)) {
            let parameter = choice.parameter.map(|parameter| parameter as usize);
            cx.radix = cx.radix.or(parameter.map(|radix| radix.max(2)));
            cx.throttle = cx.throttle.or(parameter);
            cx.tuned = Some(choice.number.into());
        }
        Ok(cx)
    }
}

/// The algorithms of one collective.
pub(crate) trait Family: Sized + 'static {
    /// The call's arguments, already checked.
    type Args<'a>;
    /// The cheapest that is fit is chosen, and of equals the first.
    const ALGORITHMS: &'static [Algorithm<Self>];
}

/// One algorithm. `unfit` and `cost` must answer alike on every rank.
pub(crate) struct Algorithm<F: Family> {
    pub name: &'static str,
    /// Why it cannot serve the call, worded to follow its name: "cannot work in place".
    pub unfit: fn(&Context, &F::Args<'_>) -> Option<&'static str>,
    /// Microseconds by the model.
    pub cost: fn(&Context, &F::Args<'_>) -> f64,
    pub build: fn(&Context, &F::Args<'_>, &mut Builder) -> Result<(), PlanError>,
}

/// The algorithm that a schedule follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AlgorithmId {
    /// Its name in settings.
    pub name: &'static str,
    /// Its position among its collective's, below 16, for message signatures.
    pub number: u8,
}

/// How one algorithm fares on a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// Its name in settings.
    pub name: &'static str,
    /// Microseconds by the model, or why it is unfit.
    pub usec: Result<f64, &'static str>,
}

/// A builder, and where to list the candidates if someone wants them.
pub(crate) struct Selector<'a> {
    pub builder: &'a mut Builder,
    pub candidates: Option<&'a mut Vec<Candidate>>,
}

impl Selector<'_> {
    /// Chooses one of the family's algorithms, and lists its steps.
    pub fn run<F: Family>(&mut self, cx: &Context, args: &F::Args<'_>) -> Result<AlgorithmId, PlanError> {
        let judge = |method: &Algorithm<F>| (method.unfit)(cx, args).map_or_else(|| Ok((method.cost)(cx, args)), Err);
        if let Some(candidates) = &mut self.candidates {
            candidates.extend(F::ALGORITHMS.iter().map(|method| Candidate { name: method.name, usec: judge(method) }));
        }
        let tuned = cx.tuned.filter(|&number| (F::ALGORITHMS[number].unfit)(cx, args).is_none());
        let number = cx.forced.or(tuned).unwrap_or_else(|| {
            let fit =
                F::ALGORITHMS.iter().enumerate().filter_map(|(number, method)| Some((number, judge(method).ok()?)));
            fit.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(number, _)| number)
        });
        let method = &F::ALGORITHMS[number];
        if let Some(why) = (method.unfit)(cx, args) {
            return Err(PlanError::Unfit { collective: cx.collective, algorithm: method.name, why });
        }
        (method.build)(cx, args, self.builder)?;
        Ok(AlgorithmId { name: method.name, number: number as u8 })
    }
}

/// The names of a family's algorithms.
pub(crate) fn names<F: Family>() -> Vec<&'static str> {
    F::ALGORITHMS.iter().map(|method| method.name).collect()
}
