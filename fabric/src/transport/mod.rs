//! The two ways to another rank: shared memory, and a network through libfabric.
//!
//! Each keeps its own state, moves the bytes of [`Requests`](crate::engine::Requests), and says what went wrong as a
//! [`Fault`].

pub(crate) mod net;
pub mod ofi;
mod peers;
pub(crate) mod shm;

pub use peers::Transport;
pub(crate) use peers::{Outgoing, Peers, Presence, Route};

use crate::health::Disagreement;
use crate::{Failure, Rank, ResourceError};

/// Something that ends the job, unless it is ending anyway.
pub(crate) enum Fault {
    /// The network has lost a peer, for this cause.
    Lost(Rank, String),
    /// This rank has run out of something, or its provider has failed.
    Local(String),
    /// A peer's record breaks the protocol.
    Garbled(Rank),
    /// A peer that this rank needs has finished, failed or left.
    Absent(Rank),
    /// Two ranks have made different calls.
    Disagreed(Box<Disagreement>),
    /// The cause is known in full.
    Failed(Failure),
}

impl From<ResourceError> for Fault {
    fn from(error: ResourceError) -> Self {
        Self::Local(error.0)
    }
}
