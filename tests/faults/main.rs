//! Whatever goes wrong, a job says so and names the cause. Shown on real processes.
//!
//! These jobs mostly sleep, so each test runs many side by side. `ci/faults` has what needs more than cargo.

mod callers_code;
mod deaths;
mod endurance;
mod exhaustion;
mod given_up;
mod guest;
mod jobs;
mod joining;
mod leavers;
mod mixed;
mod seeing;
mod stalls;
mod strangers;
#[path = "../support/mod.rs"]
mod support;
