//! The one executor: it runs any schedule, blocking, nonblocking or persistent, as a task of the engine.

mod arrivals;
mod board;
mod cache;
mod comm_core;
mod fit;
mod graph;
mod inline;
mod key;
mod lengths;
mod local;
mod multiphase;
mod pooled;
mod prepared;
mod signature;
mod template;

pub use comm_core::CommCore;
pub use multiphase::{MultiphaseCounter, PreparedMultiphase};
pub use prepared::{Buffers, Prepared};
pub use signature::describe_signature;

use crate::select::PlanError;

/// Why a collective did not run to its end.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ExecError {
    /// The arguments make no sense. Nothing was sent.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// A buffer is shorter than its counts say. Nothing was sent.
    #[error("the {side} buffer holds {len_bytes} bytes, but the counts need {needed_bytes}; make them agree")]
    #[expect(missing_docs, reason = "the message explains the fields")]
    TooShort { side: &'static str, len_bytes: usize, needed_bytes: usize },
    /// A plan is used before its last start has been waited for. Nothing was sent.
    #[error("the plan is still running, so this call does not count; wait for its last start first")]
    StillRunning,
    /// A plan whose new arguments were refused is started. Nothing was sent.
    #[error("the plan has no counts, since its last ones were refused; give it new ones first")]
    Unplanned,
    /// There is no memory for scratch. Nothing was sent.
    #[error(transparent)]
    Resource(#[from] selvedge_fabric::ResourceError),
    /// The job has failed or finished.
    #[error(transparent)]
    Fabric(#[from] selvedge_fabric::Error),
}
