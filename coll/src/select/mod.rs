//! From a call to its schedule: validation, selection and building.
#![forbid(unsafe_code)]

mod dispatch;
mod rules;
mod settings;
mod survey;

use selvedge_topo::Layout;

pub use crate::algorithm::{AlgorithmId, Candidate};
pub use crate::call::{Collective, PlanError};
pub use crate::cost::NetworkKind;
pub use rules::{Extent, Rules};
pub use settings::{Settings, SettingsError};
pub use survey::{CallSurvey, Reason, Volume, survey};

use crate::algorithm::{Context, Planned, Selector};
use crate::call::Call;
use crate::cost::Model;
use crate::schedule::{Builder, Schedule};

/// Checks `call`, chooses its algorithm, and overwrites `into` with the schedule of `rank`.
///
/// The choice is the same on all ranks that share `layout` and `settings`. On failure `into` is unchanged.
pub fn plan(
    call: &Call,
    rank: usize,
    layout: &Layout,
    settings: &Settings,
    builder: &mut Builder,
    into: &mut Schedule,
) -> Result<AlgorithmId, PlanError> {
    let algorithm = list_steps(call, rank, layout, settings, &mut Selector { builder, candidates: None })?;
    builder.finish(into)?;
    Ok(algorithm)
}

fn list_steps(call: &Call, rank: usize, layout: &Layout, settings: &Settings, selector: &mut Selector) -> Planned {
    let cx = settings.tuned_context(call, rank, layout);
    if let Some(root) = call.root().filter(|&root| root >= cx.ranks) {
        return Err(PlanError::Root { root, ranks: cx.ranks });
    }
    selector.builder.reset(call.reduction());
    dispatch::dispatch(call, &cx, selector)
}

impl Settings {
    /// What the algorithms of `collective` read on `rank`.
    #[inline]
    pub(crate) fn context<'a>(&self, collective: Collective, rank: usize, layout: &'a Layout) -> Context<'a> {
        let choice = self.overrides[collective as usize];
        let parameter = choice.and_then(|choice| choice.parameter);
        Context {
            collective,
            rank,
            ranks: layout.size(),
            layout,
            model: Model::new(layout, self.network, self.shm, self.ranks_per_cpu, self.connections)
                .with_boards(self.shm && self.whole_node),
            radix: parameter.or(self.radix).map(|radix| radix.max(2) as usize),
            throttle: parameter.or(self.throttle).map(|throttle| throttle as usize),
            aggregate: self.aggregate.map(|bytes| bytes as usize),
            forced: choice.map(|choice| choice.number.into()),
            tuned: None,
        }
    }

    /// The same, with what the tuning says of `call`.
    #[inline]
    fn tuned_context<'a>(&self, call: &Call, rank: usize, layout: &'a Layout) -> Context<'a> {
        let mut cx = self.context(call.collective(), rank, layout);
        let rules = self.tuning.iter().find(|tuned| cx.forced.is_none() && tuned.0 == Extent::of(layout));
        if let Some(choice) = rules.and_then(|(_, rules)| rules.choice(call)) {
            let parameter = choice.parameter.map(|parameter| parameter as usize);
            cx.radix = cx.radix.or(parameter.map(|radix| radix.max(2)));
            cx.throttle = cx.throttle.or(parameter);
            cx.tuned = Some(choice.number.into());
        }
        cx
    }
}
