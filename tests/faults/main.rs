//! Whatever goes wrong, a job says so and names the cause. Shown on real processes.
//!
//! These jobs mostly sleep, so each test runs many side by side. `ci/faults` has what needs more than cargo.

mod deaths;
mod disagreements;
mod endurance;
mod exhaustion;
mod given_up;
mod jobs;
mod mixed;
mod seeing;
mod stalls;
mod strangers;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "jobs that fail cannot use `Way::run`")]
mod support;
