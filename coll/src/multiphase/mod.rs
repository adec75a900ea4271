//! Collectives whose later steps depend on what a rank learns from its peers, so that they run in several phases.
#![forbid(unsafe_code)]

mod by_nodes;
mod control;
mod counted;
mod in_place;
mod pages;
mod relays;
mod rounds;

pub(crate) use by_nodes::ByNodes;
pub use control::Participant;
pub use counted::Counted;
pub use in_place::InPlace;

use crate::call::PlanError;
use crate::schedule::{Builder, Schedule};

/// What to do after [`Multiphase::next`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Run the schedule to its end, then ask again.
    Run,
    /// Call [`Multiphase::resume`], then ask again.
    Pause {
        /// What the receive buffer must hold.
        needed_bytes: usize,
    },
    /// The collective has ended on this rank.
    Done,
}

/// Which collective a rank is in, with what lays out its records. All ranks must agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MultiphaseKind {
    /// A [`Counted`] with this many counts for each peer.
    Counted(usize),
    /// An [`InPlace`].
    InPlace,
}

/// Yields one schedule after another. They share one scratch and one call number: their tags differ.
pub trait Multiphase: Send {
    /// What it is.
    fn kind(&self) -> MultiphaseKind;

    /// The scratch that it starts with. Its contents must be kept from each schedule to the next, even one that
    /// needs more.
    fn scratch_bytes(&self) -> usize;

    /// How much of the front of scratch the collective itself reads and writes.
    fn control_bytes(&self) -> usize;

    /// Overwrites `into` with the next schedule. `control` is the front of scratch.
    ///
    /// A refusal reaches every rank alike, with no message in flight and the caller's buffers untouched.
    fn next(&mut self, control: &mut [u8], builder: &mut Builder, into: &mut Schedule) -> Result<Next, PlanError>;

    /// Gives the length of the receive buffer to a collective that has paused for one.
    fn resume(&mut self, _capacity_bytes: usize) {}

    /// The counts that came from each rank, once the collective is done.
    fn received_counts(&self) -> &[usize];
}
