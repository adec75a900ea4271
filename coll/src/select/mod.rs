//! From a call to its schedule: validation, selection and building.
#![forbid(unsafe_code)]

mod collective;
mod cost;
mod dispatch;
mod error;
mod method;
mod rules;
mod settings;
mod survey;

use selvedge_topo::Layout;

pub use collective::Collective;
pub(crate) use cost::{Model, rounds};
pub use error::PlanError;
pub(crate) use error::{one_each, product, sum};
pub(crate) use method::{Algorithm, Context, Family, Selector};
pub use method::{AlgorithmId, Candidate};
pub use rules::{Extent, Rules};
pub use settings::{NetworkKind, Settings, SettingsError};
pub use survey::{CallSurvey, Reason, Volume, survey};

use crate::call::Call;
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

fn list_steps(
    call: &Call,
    rank: usize,
    layout: &Layout,
    settings: &Settings,
    selector: &mut Selector,
) -> Result<AlgorithmId, PlanError> {
    let cx = Context::of_call(call, rank, layout, settings)?;
    if let Some(root) = call.root().filter(|&root| root >= cx.ranks) {
        return Err(PlanError::Root { root, ranks: cx.ranks });
    }
    selector.builder.reset(call.reduction());
    dispatch::dispatch(call, &cx, selector)
}
