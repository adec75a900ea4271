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

pub use bootstrap::{Blame, Bootstrap, Identity, LauncherLink, Protocol};
pub use error::{AllgatherError, Error};
pub use local_peers::{LocalPeer, LocalPeers, find_local_peers};

/// The variable in which [`launch`] gives its ranks the job's random name.
pub const JOB_ID_VARIABLE: &str = "SELVEDGE_JOB_ID";

/// The variable that makes a process a job of one rank, whatever a launcher's variables say.
const ALONE_VARIABLE: &str = "SELVEDGE_ALONE";

/// Reads a switch as people write it.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "on" | "yes" | "y" | "true" => Some(true),
        "0" | "off" | "no" | "n" | "false" => Some(false),
        _ => None,
    }
}
