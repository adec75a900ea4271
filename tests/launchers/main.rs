//! Joining a job on real ranks, and where they end up. `ci/launchers` covers other launchers than ours.

mod allgather;
mod bootstrap;
mod harness;
mod placement;
mod rails;

use std::time::Duration;

const LONG: Duration = Duration::from_secs(60);
