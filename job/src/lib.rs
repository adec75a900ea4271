//! Joining a selvedge job, and starting a local one.
//!
//! A rank finds its launcher with [`Bootstrap`], publishes a few values through it, and finds the other ranks of its
//! node with [`find_local_peers`]. [`launch`] is the other side: it starts ranks on this machine and serves them PMI-1.

mod bootstrap;
mod error;
pub mod launch;
mod local_peers;
mod pmi_line;
mod readable;

pub use bootstrap::{Bootstrap, Identity, LauncherLink, Protocol};
pub use error::{AllgatherError, Error};
pub use local_peers::{LocalPeer, LocalPeers, find_local_peers};

/// The variable in which [`launch`] gives its ranks the job's random name.
pub const JOB_ID_VARIABLE: &str = "SELVEDGE_JOB_ID";
