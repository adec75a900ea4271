//! What a call would do on a whole job, counted from every rank's real steps.

use selvedge_topo::Layout;

use super::{AlgorithmId, Candidate, Context, PlanError, Selector, Settings, list_steps};
use crate::call::Call;
use crate::schedule::{Builder, Step};

/// Messages and their payload. A swap is one message each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// How many, in the whole job.
    pub messages: u64,
    /// Their bytes, without headers.
    pub bytes: u128,
}

/// What decided the choice of an algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It is the cheapest by the cost model.
    Model,
    /// The tuning names it.
    Tuned,
    /// The user names it.
    Forced,
}

/// The choice for a call, and what it costs.
#[derive(Clone, Debug, PartialEq)]
pub struct CallSurvey {
    /// The one chosen.
    pub algorithm: AlgorithmId,
    /// Why.
    pub reason: Reason,
    /// All of the collective's algorithms, in the order of their numbers.
    pub candidates: Vec<Candidate>,
    /// Between nodes.
    pub network: Volume,
    /// Within nodes.
    pub node: Volume,
    /// The most scratch that any rank takes.
    pub scratch_bytes: usize,
}

/// Lists the steps of `call_of(rank)` on every rank of `layout`, and counts them.
pub fn survey<'a>(
    layout: &Layout,
    settings: &Settings,
    call_of: impl Fn(usize) -> Call<'a>,
) -> Result<CallSurvey, PlanError> {
    let mut builder = Builder::default();
    let mut candidates = Vec::new();
    let selector = &mut Selector { builder: &mut builder, candidates: Some(&mut candidates) };
    let algorithm = list_steps(&call_of(0), 0, layout, settings, selector)?;
    let reason = match settings.tuned_context(&call_of(0), 0, layout) {
        Context { forced: Some(_), .. } => Reason::Forced,
        Context { tuned, .. } if tuned == Some(algorithm.number.into()) => Reason::Tuned,
        _ => Reason::Model,
    };
    let mut survey = CallSurvey {
        algorithm,
        reason,
        candidates,
        network: Volume::default(),
        node: Volume::default(),
        scratch_bytes: 0,
    };
    for rank in 0..layout.size() {
        list_steps(&call_of(rank), rank, layout, settings, &mut Selector { builder: &mut builder, candidates: None })?;
        survey.scratch_bytes = survey.scratch_bytes.max(builder.scratch_bytes());
        for step in builder.steps() {
            if let Step::Send { peer, from, .. } | Step::Swap { peer, range: from, .. } = step {
                let near = layout.node_of(*peer) == layout.node_of(rank);
                let traffic = if near { &mut survey.node } else { &mut survey.network };
                traffic.messages += 1;
                traffic.bytes += from.len as u128;
            }
        }
    }
    Ok(survey)
}
