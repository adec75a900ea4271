//! What keeps a job from hanging in silence. Each part has its own state, and returns what it finds to the engine.

mod desertion;
mod dispute;
mod doubling;
mod liveness;
mod mismatches;
mod shutdown;
mod stalls;
mod unmatchable;

pub(crate) use desertion::Desertion;
pub(crate) use dispute::{Disagreement, Dispute};
pub use doubling::{doubling_distances, ranks_at};
pub use liveness::Checks;
pub(crate) use liveness::Liveness;
pub use mismatches::CallId;
pub(crate) use mismatches::{CallLog, CallStage, Deed};
pub(crate) use shutdown::{Phase, Shutdown};
pub(crate) use stalls::Stalls;
pub(crate) use unmatchable::Unmatchable;
