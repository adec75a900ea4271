//! How a job ended, and which rank is to blame.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::bootstrap::abort_status;

/// How a job ended.
#[derive(Debug)]
pub struct JobOutcome {
    /// How each rank ended.
    pub ranks: Vec<RankOutcome>,
    /// What went wrong, the culprit first. Ranks that the launcher itself ended are not among these.
    /// Nor are those that only followed the culprit.
    pub failures: Vec<JobFailure>,
    /// The error that the lowest of those followers met, if they left it to the launcher to print.
    pub cause: Option<String>,
    /// The ranks that exited with 0, though they had joined and not finished.
    pub leavers: Vec<u32>,
    /// Whether any rank connected to the launcher.
    pub joined: bool,
}

impl JobOutcome {
    /// The status for the launcher to exit with: 0, or the culprit's as a shell would give it.
    pub fn exit_code(&self) -> u8 {
        self.failures.first().map_or(0, JobFailure::exit_code)
    }
}

/// How one rank ended.
#[derive(Debug)]
pub struct RankOutcome {
    /// Its exit status, or the signal that killed it.
    pub status: ExitStatus,
    /// Its standard output, under [`OutputMode::Captured`](super::OutputMode::Captured).
    pub stdout: Vec<u8>,
    /// Its standard error, likewise.
    pub stderr: Vec<u8>,
}

/// One thing that went wrong in a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobFailure {
    /// A rank exited with a status other than 0, or was killed.
    Ended {
        /// The rank.
        rank: usize,
        /// How it ended.
        status: ExitStatus,
    },
    /// A rank asked for the job to be ended.
    Aborted {
        /// The rank.
        rank: usize,
        /// The code that it gave.
        code: i32,
    },
    /// Other ranks ended the job because of this one, which did not fail by itself.
    Blamed {
        /// The rank.
        rank: usize,
        /// The status that the others ended with.
        code: u8,
    },
    /// The launcher received the signal with this number.
    Interrupted(i32),
    /// The job outlasted its deadline.
    Overdue(Duration),
    /// The ranks' output could not be written, for this reason.
    OutputLost(String),
}

impl JobFailure {
    pub(super) fn exit_code(&self) -> u8 {
        match *self {
            Self::Ended { status, .. } => status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8,
            Self::Aborted { code, .. } => abort_status(code),
            Self::Blamed { code, .. } => code,
            Self::Interrupted(signal) => 128 + signal as u8,
            Self::Overdue(_) => 124,
            Self::OutputLost(_) => 1,
        }
    }

    /// The rank that failed, if this is a rank's failure.
    pub(super) fn rank(&self) -> Option<usize> {
        match *self {
            Self::Ended { rank, .. } | Self::Aborted { rank, .. } | Self::Blamed { rank, .. } => Some(rank),
            _ => None,
        }
    }

    /// Whether this may be no more than a rank's reaction to the loss of another, which is to exit with an error.
    pub(super) fn may_be_a_reaction(&self) -> bool {
        matches!(self, Self::Ended { status, .. } if status.code().is_some())
    }
}

impl fmt::Display for JobFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended { rank, status } => write!(f, "rank {rank} {}", ending(*status)),
            Self::Aborted { rank, code } => write!(f, "rank {rank} aborted the job with code {code}"),
            Self::Blamed { rank, .. } => write!(f, "the job failed because of rank {rank}"),
            Self::Interrupted(signal) => write!(f, "the job was interrupted by {}", signal_name(*signal)),
            Self::Overdue(deadline) => write!(f, "the job was still running after {deadline:?}"),
            Self::OutputLost(cause) => write!(f, "cannot write the job's output: {cause}"),
        }
    }
}

/// Completes "rank 3 ...".
pub(super) fn ending(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by {}", signal_name(signal)),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| format!("signal {number} ({signal})"))
}
