//! The one way to declare an algorithm, and how one of a collective's is chosen.
#![forbid(unsafe_code)]

use selvedge_topo::Layout;

use crate::call::{Collective, PlanError};
use crate::cost::Model;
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
    /// The user's longest block that shares a message between nodes.
    pub aggregate: Option<usize>,
    /// The position among its collective's of the algorithm that the user asks for.
    pub forced: Option<usize>,
    /// That of the one that was measured to be fastest, which gives way to the model's where it is unfit.
    pub tuned: Option<usize>,
}

/// The outcome of listing steps.
pub(crate) type Built = Result<(), PlanError>;

/// The same, with the algorithm that they follow.
pub(crate) type Planned = Result<AlgorithmId, PlanError>;

/// One algorithm of a collective whose checked arguments are `A`. All but `build` must answer alike on every rank.
pub(crate) struct Algorithm<A> {
    pub name: &'static str,
    /// Why it cannot serve the call, worded to follow its name: "cannot work in place".
    pub unfit: fn(&Context, &A) -> Option<&'static str>,
    /// Which budget it would break, worded likewise. It then runs only if it is forced, or if no other can.
    pub over_budget: fn(&Context, &A) -> Option<&'static str>,
    /// Microseconds by the model.
    pub cost: fn(&Context, &A) -> f64,
    pub build: fn(&Context, &A, &mut Builder) -> Built,
}

impl<A> Algorithm<A> {
    /// What a declaration leaves out: the algorithm serves every call, and talks to few ranks.
    pub const GENERAL: Self =
        Self { name: "", unfit: |_, _| None, over_budget: |_, _| None, cost: |_, _| 0.0, build: |_, _, _| Ok(()) };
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
    /// Which budget it would break.
    pub over_budget: Option<&'static str>,
}

/// A builder, and where to list the candidates if someone wants them.
pub(crate) struct Selector<'a> {
    pub builder: &'a mut Builder,
    pub candidates: Option<&'a mut Vec<Candidate>>,
}

impl Selector<'_> {
    /// The algorithm that is forced or tuned, or else the cheapest that is fit and within the budgets, and of equals
    /// the first.
    pub fn choose<A>(&mut self, all: &[Algorithm<A>], cx: &Context, args: &A) -> Result<AlgorithmId, PlanError> {
        let judge = |one: &Algorithm<A>| (one.unfit)(cx, args).map_or_else(|| Ok((one.cost)(cx, args)), Err);
        if let Some(candidates) = &mut self.candidates {
            candidates.extend(all.iter().map(|one| Candidate {
                name: one.name,
                usec: judge(one),
                over_budget: (one.over_budget)(cx, args),
            }));
        }
        let is_over = |number: usize| (all[number].over_budget)(cx, args).is_some();
        let tuned = cx.tuned.filter(|&number| (all[number].unfit)(cx, args).is_none() && !is_over(number));
        let number = cx.forced.or(tuned).unwrap_or_else(|| {
            let fit =
                all.iter().enumerate().filter_map(|(number, one)| Some((judge(one).ok()?, is_over(number), number)));
            fit.min_by(|a, b| a.1.cmp(&b.1).then(a.0.total_cmp(&b.0))).map_or(0, |(.., number)| number)
        });
        let Algorithm { name, unfit, .. } = all[number];
        match unfit(cx, args) {
            Some(why) => Err(PlanError::Unfit { collective: cx.collective, algorithm: name, why }),
            None => Ok(AlgorithmId { name, number: number as u8 }),
        }
    }

    /// Chooses, and lists the steps.
    pub fn run<A>(&mut self, all: &[Algorithm<A>], cx: &Context, args: &A) -> Planned {
        let chosen = self.choose(all, cx, args)?;
        (all[usize::from(chosen.number)].build)(cx, args, self.builder).map(|()| chosen)
    }
}
