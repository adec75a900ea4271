//! An error on its way to a handler: its class and its cause.

use selvedge::ErrorKind;
use selvedge::raw::{self, ExecError, FailureKind};

use crate::communicator::Communicator;
use crate::constants::*;
use crate::handles::Ref;

pub type Result<T = ()> = std::result::Result<T, Error>;

pub struct Error(pub Box<Report>);

pub struct Report {
    pub class: i32,
    /// `class` is the code to return: programs compare it, rather than ask for its class.
    pub verbatim: bool,
    pub cause: String,
    /// The code with which another rank has aborted the job, if that is the cause.
    pub abort_code: Option<i32>,
    /// The rank that has finished without taking its part, if that is the cause.
    pub finished: Option<usize>,
    /// Whose handler gets it, if the call's arguments do not say.
    pub comm: Option<Ref<Communicator>>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(class: i32, cause: impl std::fmt::Display) -> Self {
        Self(Box::new(Report {
            class,
            verbatim: false,
            cause: cause.to_string(),
            abort_code: None,
            finished: None,
            comm: None,
        }))
    }

    fn after_abort(mut self, code: Option<i32>) -> Self {
        self.0.abort_code = code;
        self
    }

    #[cold]
    pub fn on(mut self, comm: &Ref<Communicator>) -> Self {
        self.0.comm = Some(comm.clone());
        self
    }
}

/// Makes an error of a class, with a formatted cause.
macro_rules! error {
    ($class:expr, $($cause:tt)+) => {
        $crate::error::Error::new($class, format_args!($($cause)+))
    };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};

impl From<raw::Error> for Error {
    #[cold]
    fn from(error: raw::Error) -> Self {
        let raw::Error::Failed(failure) = &error else {
            let mut made =
                Self::new(if let raw::Error::Truncated { .. } = error { ERR_TRUNCATE } else { ERR_OTHER }, &error);
            if let raw::Error::PeerFinished(rank) = error {
                made.0.finished = (rank != raw::MatchKey::ANY_PEER).then_some(rank as usize);
            }
            return made;
        };
        let class = match failure.kind {
            FailureKind::Died | FailureKind::Aborted => ERR_PROC_ABORTED,
            FailureKind::Disagreement => ERR_NOT_SAME,
            _ => ERR_OTHER,
        };
        Self::new(class, failure).after_abort(failure.abort_code)
    }
}

impl From<ExecError> for Error {
    #[cold]
    fn from(error: ExecError) -> Self {
        match error {
            ExecError::Fabric(error) => error.into(),
            ExecError::Resource(error) => Self::new(ERR_NO_MEM, error),
            refusal => Self::new(ERR_ARG, refusal),
        }
    }
}

impl From<selvedge::Error> for Error {
    fn from(error: selvedge::Error) -> Self {
        let ended = matches!(error.kind(), ErrorKind::PeerDied | ErrorKind::Aborted);
        Self::new(if ended { ERR_PROC_ABORTED } else { ERR_OTHER }, raw::cause(&error)).after_abort(error.abort_code())
    }
}
