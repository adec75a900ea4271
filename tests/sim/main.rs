//! Whole jobs on one thread and a virtual clock, as a seed decides. A failure prints its seed.
//!
//! `job` runs programs of the public API. `world` drives bare engines, for faults that no program can bring about.

mod boards;
#[path = "../collectives/case.rs"]
#[allow(dead_code, reason = "the tests on real ranks use the rest")]
mod case;
mod collectives;
mod counts;
#[path = "../collectives/definitions.rs"]
#[allow(dead_code, reason = "the tests on real ranks use the rest")]
mod definitions;
mod dropping;
mod endings;
mod exchanges;
mod grids;
mod irregular;
mod job;
mod messages;
mod mismatches;
#[path = "../faults/mixed.rs"]
mod mixed;
mod plans;
mod programs;
mod remote_access;
mod stalls;
mod steps;
mod world;

use selvedge_fabric::Span;

/// The tests keep every buffer alive, and leave it alone, until its operation is done or its world is dropped.
fn span(bytes: &mut [u8]) -> Span {
    // SAFETY: as above.
    unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
}
