//! The type-erased core, for shells such as the MPI library. It is unsafe to use, and may change in any release.

pub use selvedge_coll::call::{BlockLayout as Blocks, Call, Shares};
pub use selvedge_coll::exec::{Buffers, CommCore, ExecError, Prepared};
pub use selvedge_coll::reduction::{ElementType, Operation, Reduction};
pub use selvedge_coll::schedule::{Form, Forms};
pub use selvedge_fabric::{
    Axis, Claimed, Engine, Error, FailureKind, Locked, MatchKey, Rank, Region, RequestId, Shape, Span, Status, Worker,
};

use crate::Comm;

/// What runs a communicator's calls.
pub fn core(comm: &Comm) -> &CommCore {
    comm.core()
}

/// An error's text without its call and its rank.
pub fn cause(error: &crate::Error) -> &str {
    error.message()
}
