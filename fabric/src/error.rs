//! How a request ends badly, and how a whole job does.

use std::fmt;
use std::sync::Arc;

use crate::{MatchKey, Rank};

pub(crate) const DESCRIPTORS_REMEDY: &str = "raise the limit on open files (ulimit -n)";

/// Why one request did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The buffer holds the start of a longer message.
    #[error(
        "rank {sender} sent {message_bytes} bytes, but the buffer holds {buffer_bytes}; \
         receive into a larger one, or probe for the length first"
    )]
    #[expect(missing_docs, reason = "the message explains the fields")]
    Truncated { sender: Rank, tag: u64, message_bytes: usize, buffer_bytes: usize },
    /// The receive was withdrawn before any message matched it.
    #[error("the receive was cancelled")]
    Cancelled,
    /// The peer, which may be [`MatchKey::ANY_PEER`], will never take its part.
    #[error("{}", describe_finished(*.0))]
    PeerFinished(Rank),
    /// This rank is no longer in the job.
    #[error("this rank has already finished; make the call before the job is finished or dropped")]
    Closed,
    /// The whole job is over.
    #[error("{0}")]
    Failed(Arc<Failure>),
}

fn describe_finished(peer: Rank) -> String {
    match peer {
        MatchKey::ANY_PEER => {
            "every other rank of the communicator has finished; check that one sends this message".into()
        }
        _ => format!("rank {peer} has finished without taking its part; check that it makes the matching call"),
    }
}

/// The kinds of event that end a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// A rank's process ended, or the network lost it.
    Died,
    /// A rank finished while a collective or a transfer still needed it.
    Finished,
    /// A rank panicked or asked to abort.
    Aborted,
    /// A wait outlasted the timeout.
    TimedOut,
    /// Two ranks made different calls.
    Disagreement,
    /// A rank ran out of something, or its provider failed.
    Local,
}

impl FailureKind {
    pub(crate) const ALL: [Self; 6] =
        [Self::Died, Self::Finished, Self::Aborted, Self::TimedOut, Self::Disagreement, Self::Local];
}

/// Why a job is over. The rank that sees it first passes it on unchanged, so all blame the same rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What happened.
    pub kind: FailureKind,
    /// To which rank.
    pub culprit: Rank,
    /// The cause and the remedy, naming the ranks involved.
    pub message: String,
    /// The status that the culprit asked the job to end with, if it did.
    pub abort_code: Option<i32>,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, culprit: Rank, message: String) -> Self {
        Self { kind, culprit, message, abort_code: None }
    }

    /// The most bytes that [`encode`](Self::encode) makes. They fit the smallest packet.
    pub(crate) const MAX_BYTES: usize = 896;

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.kind as u8, self.abort_code.is_some().into()];
        bytes.extend(self.culprit.to_le_bytes());
        bytes.extend(self.abort_code.unwrap_or(0).to_le_bytes());
        bytes.extend(self.message.bytes().take(Self::MAX_BYTES - bytes.len()));
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[kind, has_code], rest) = bytes.split_first_chunk()?;
        let (culprit, rest) = rest.split_first_chunk()?;
        let (code, message) = rest.split_first_chunk()?;
        Some(Self {
            kind: *FailureKind::ALL.get(usize::from(kind))?,
            culprit: Rank::from_le_bytes(*culprit),
            message: String::from_utf8_lossy(message).into_owned(),
            abort_code: (has_code != 0).then_some(i32::from_le_bytes(*code)),
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Something that the system refused this rank, with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ResourceError(pub(crate) String);

impl ResourceError {
    pub(crate) fn new(action: impl fmt::Display, errno: nix::errno::Errno) -> Self {
        use nix::errno::Errno;
        let remedy = match errno {
            Errno::EMFILE | Errno::ENFILE => &format!("; {DESCRIPTORS_REMEDY}"),
            Errno::ENOMEM | Errno::ENOSPC => "; use less memory, or raise its limit (ulimit -v, or the job's)",
            Errno::EFBIG => "; raise the limit on file size (ulimit -f), or pass --shm off",
            Errno::EAGAIN => "; raise the limit on processes (ulimit -u) or on locked memory (ulimit -l)",
            _ => "",
        };
        Self(format!("cannot {action}: {}{remedy}", errno.desc()))
    }
}

impl From<crate::endpoint::EndpointError> for ResourceError {
    fn from(error: crate::endpoint::EndpointError) -> Self {
        Self(error.to_string())
    }
}
