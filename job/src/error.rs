//! Why a rank could not join its job, or a job could not be started.

use std::io;
use std::time::Duration;

/// What the caller's own allgather reports when it fails.
pub type AllgatherError = Box<dyn std::error::Error + Send + Sync>;

/// Why a rank could not join its job, or a job could not be started. Each message holds its whole cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process is one of several, but its launcher gives it no way to reach the others.
    #[error(
        "{variable}={size} says that this process is one of {size}, but it cannot reach the others; {remedy}. \
             To run it by itself, set SELVEDGE_ALONE=on"
    )]
    NoProtocol {
        /// The variable that gave the size away.
        variable: &'static str,
        /// The number of processes.
        size: usize,
        /// What to do under this launcher.
        remedy: &'static str,
    },
    /// The launcher's variables are here, but they were meant for another process.
    #[error(
        "{0}. If a rank started this program, run it under `selvedge run -n 1` to give it a job of its own; \
         if a wrapper did, make the wrapper keep the launcher's descriptors open. To run it by itself, set \
         SELVEDGE_ALONE=on"
    )]
    Inherited(String),
    /// This process has used its launcher before.
    #[error("this process has already joined its job, and can do so only once; keep the first job and pass it around")]
    AlreadyJoined,
    /// An argument or a launcher's variable makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The launcher refused a request, or did not keep to its protocol.
    #[error("the launcher failed to {action}: {cause}")]
    Launcher {
        /// What it was asked to do.
        action: &'static str,
        /// Its answer, or what was wrong with it.
        cause: String,
    },
    /// Some rank had not reached a fence when the time was up.
    #[error("not every rank had joined the job after {0:?}; check that all are running, or raise the timeout")]
    Timeout(Duration),
    /// Another rank has given up joining.
    #[error("rank {rank} could not join the job: {cause}")]
    Withdrawn {
        /// That rank.
        rank: usize,
        /// Its error.
        cause: String,
    },
    /// The value asked for was not put before the last fence.
    #[error("rank {rank} has published no `{key}`; check that all ranks run the same version of selvedge")]
    Missing {
        /// The rank whose value was wanted.
        rank: usize,
        /// The value's name.
        key: String,
    },
    /// The caller's own allgather failed.
    #[error("the allgather given for joining failed: {0}")]
    Allgather(AllgatherError),
    /// The system refused something.
    #[error("cannot {action}: {cause}{}", remedy(cause))]
    System {
        /// What was being done.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

impl Error {
    /// For `map_err`: says what was being done when the system refused.
    pub(crate) fn system<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |cause| Self::System { action: action.into(), cause: cause.into() }
    }

    pub(crate) fn launcher(action: &'static str, cause: impl ToString) -> Self {
        Self::Launcher { action, cause: cause.to_string() }
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(nix::libc::EMFILE) => "; raise `ulimit -n`",
        _ => "",
    }
}
