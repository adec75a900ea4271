//! The errors that calls return.

use std::fmt;

use selvedge_coll::exec::ExecError;
use selvedge_coll::select::PlanError;
use selvedge_fabric::{FailureKind, MatchKey, ResourceError};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call was refused before anything was sent.
    InvalidArgument,
    /// A message was longer than its buffer, or not a whole number of its elements. The buffer holds what fits.
    Truncated,
    /// The job could not be joined.
    Setup,
    /// A rank ran out of memory or descriptors, or its provider failed.
    Resource,
    /// A rank has finished, or left, without taking its part.
    PeerFinished,
    /// A rank's process has ended, or the network has lost it.
    PeerDied,
    /// A rank has panicked or aborted the job.
    Aborted,
    /// A wait outlasted the timeout.
    TimedOut,
    /// Ranks made different collective calls.
    Disagreement,
    /// This rank's [`Job`](crate::Job) has been finished or dropped.
    Closed,
    /// A buffer or a budget is too small, and nothing has moved. [`Error::needed_bytes`] says what would do.
    NoRoom,
}

/// An error before it is known which call of which rank met it.
pub(crate) struct Cause {
    kind: ErrorKind,
    culprit: Option<usize>,
    fatal: bool,
    abort_code: Option<i32>,
    needed_bytes: Option<usize>,
    message: String,
}

impl Cause {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, culprit: None, fatal: false, abort_code: None, needed_bytes: None, message: message.to_string() }
    }

    #[cold]
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn no_room(message: impl fmt::Display, needed_bytes: usize) -> Self {
        Self { needed_bytes: Some(needed_bytes), ..Self::new(ErrorKind::NoRoom, message) }
    }

    pub(crate) fn blaming(self, rank: selvedge_fabric::Rank) -> Self {
        Self { culprit: Some(rank as usize), ..self }
    }

    pub(crate) fn setup(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Setup, message)
    }

    /// The same, with what becomes of the job if it made this rank skip a collective call.
    pub(crate) fn of_collective(mut self) -> Self {
        if !self.fatal && matches!(self.kind, ErrorKind::InvalidArgument | ErrorKind::Resource) {
            self.message += ". This rank has skipped the call: the job goes on if all ranks have, and fails if one waits for its part";
        }
        self
    }

    #[cold]
    pub(crate) fn of(self, call: &'static str, rank: Option<usize>) -> Error {
        Error(Box::new(Report { cause: self, call, rank }))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<selvedge_fabric::Error> for Cause {
    #[cold]
    fn from(error: selvedge_fabric::Error) -> Self {
        use selvedge_fabric::Error::{Cancelled, Closed, Failed, PeerFinished, Truncated};
        let (kind, culprit) = match &error {
            Truncated { sender, .. } => (ErrorKind::Truncated, Some(*sender)),
            Cancelled | Closed => (ErrorKind::Closed, None),
            PeerFinished(peer) => (ErrorKind::PeerFinished, Some(*peer).filter(|&peer| peer != MatchKey::ANY_PEER)),
            Failed(failure) => {
                let kind = match failure.kind {
                    FailureKind::Died => ErrorKind::PeerDied,
                    FailureKind::Finished => ErrorKind::PeerFinished,
                    FailureKind::Aborted => ErrorKind::Aborted,
                    FailureKind::TimedOut => ErrorKind::TimedOut,
                    FailureKind::Disagreement => ErrorKind::Disagreement,
                    FailureKind::Local => ErrorKind::Resource,
                };
                (kind, Some(failure.culprit))
            }
        };
        let (culprit, fatal) = (culprit.map(|rank| rank as usize), matches!(error, Failed(_)));
        let abort_code = if let Failed(failure) = &error { failure.abort_code } else { None };
        Self { kind, culprit, fatal, abort_code, needed_bytes: None, message: error.to_string() }
    }
}

impl From<ResourceError> for Cause {
    #[cold]
    fn from(error: ResourceError) -> Self {
        Self::new(ErrorKind::Resource, error)
    }
}

impl From<ExecError> for Cause {
    #[cold]
    fn from(error: ExecError) -> Self {
        match error {
            ExecError::Fabric(error) => error.into(),
            ExecError::Resource(error) => error.into(),
            ExecError::Plan(PlanError::NoRoom { needed_bytes, .. } | PlanError::Budget { needed_bytes, .. }) => {
                Self::no_room(error, needed_bytes)
            }
            refusal => Self::invalid(refusal),
        }
    }
}

struct Report {
    cause: Cause,
    call: &'static str,
    rank: Option<usize>,
}

/// Why a call failed. Its text names the call, the rank, the cause and the remedy.
///
/// Ranks in errors are those of the whole job, whatever the communicator.
pub struct Error(Box<Report>);

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.cause.kind
    }

    /// The rank to blame, if there is one. When a job fails, all ranks name the one that caused it.
    pub fn culprit(&self) -> Option<usize> {
        self.0.cause.culprit
    }

    /// Whether the whole job has failed, so that every later call fails too.
    pub fn is_fatal(&self) -> bool {
        self.0.cause.fatal
    }

    /// The code that a rank gave to [`Job::abort`](crate::Job::abort), if that is what ended the job.
    pub fn abort_code(&self) -> Option<i32> {
        self.0.cause.abort_code
    }

    /// For [`ErrorKind::NoRoom`], the size that the buffer or budget needs on the rank that the text names.
    pub fn needed_bytes(&self) -> Option<usize> {
        self.0.cause.needed_bytes
    }

    pub(crate) fn made_fatal(mut self, culprit: selvedge_fabric::Rank) -> Self {
        (self.0.cause.fatal, self.0.cause.culprit) = (true, Some(culprit as usize));
        self
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.cause.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { cause, call, rank } = &*self.0;
        match rank {
            Some(rank) => write!(f, "{call} on rank {rank}: {}", cause.message),
            None => write!(f, "{call}: {}", cause.message),
        }
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<crate::OptionError> for Error {
    fn from(error: crate::OptionError) -> Self {
        Cause::setup(error).of("init", None)
    }
}

/// What parsing a [`Bind`](crate::Bind) or a [`Map`](crate::Map) fails with.
impl From<selvedge_topo::Error> for Error {
    fn from(error: selvedge_topo::Error) -> Self {
        Cause::invalid(error).of("parse", None)
    }
}

/// The error of a call that took memory, with that memory. `?` turns it into an [`Error`].
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// What the call was given. Nothing will touch it again.
    pub buffers: B,
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<B> std::error::Error for Failed<B> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.error)
    }
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}
