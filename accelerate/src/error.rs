//! Why a call that selvedge has taken failed.

use crate::constants::ERR_OTHER;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Its class and its cause.
pub struct Error(pub Box<(i32, String)>);

macro_rules! error {
    ($class:expr, $($cause:tt)+) => {
        $crate::error::Error(Box::new(($class, format!($($cause)+))))
    };
}

macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};

impl From<selvedge::raw::ExecError> for Error {
    #[cold]
    fn from(error: selvedge::raw::ExecError) -> Self {
        error!(ERR_OTHER, "{error}")
    }
}

/// Writes one line to standard error, in one piece.
pub fn say(text: impl std::fmt::Display) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("selvedge accelerate: {text}\n").as_bytes());
}
