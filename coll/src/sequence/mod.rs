//! Collectives whose later steps depend on what a rank learns from its peers, as resumable sequences of schedules.
#![forbid(unsafe_code)]

mod control;
mod counted;
mod in_place;
mod pages;
mod rounds;

pub use control::Member;
pub use counted::Counted;
pub use in_place::InPlace;

use crate::plan::PlanError;
use crate::schedule::{Builder, Schedule};

/// What to do after [`Sequence::next`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Run the schedule to its end, then ask again.
    Run,
    /// The collective has ended on this rank.
    Done,
}

/// Yields one schedule after another. They share one scratch and one call number: their tags differ.
pub trait Sequence: Send {
    /// The scratch that all its schedules fit in. Its contents must be kept from each to the next.
    fn scratch_bytes(&self) -> usize;

    /// How much of the front of scratch the sequence itself reads and writes.
    fn control_bytes(&self) -> usize;

    /// Overwrites `into` with the next schedule. `control` is the front of scratch.
    ///
    /// A refusal reaches every rank alike, with no message in flight and the caller's buffers untouched.
    fn next(&mut self, control: &mut [u8], builder: &mut Builder, into: &mut Schedule) -> Result<Next, PlanError>;

    /// The counts that came from each rank, once the sequence is done.
    fn received_counts(&self) -> &[usize];
}
