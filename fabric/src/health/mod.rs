//! What keeps a job from hanging in silence: liveness, stalls, mismatched calls, failure and shutdown.

pub(crate) mod doubling;
mod failure;
pub(crate) mod liveness;
pub(crate) mod mismatches;
pub(crate) mod shutdown;
pub(crate) mod stalls;
pub(crate) mod unmatchable;
