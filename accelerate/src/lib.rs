//! The library that `selvedge accelerate` preloads. It takes the exchanges that selvedge does better from the
//! program's own MPI, the *host*, and passes on the rest.
//!
//! Every decision on a call rests on what all ranks of its communicator know, so they all go the same way.
//!
//! Buffers are decoded by the same source as in the MPI library. Those modules are compiled into each crate over its
//! own `datatype::Data`, since here only the host knows what a datatype is.

mod call;
mod communicator;
mod contest;
mod datatype;
mod error;
mod exports;
mod host;
mod runtime;
mod summary;

#[allow(dead_code, reason = "the MPI library uses the rest")]
#[path = "../../mpi/src"]
mod shared {
    pub mod ffi;
    #[path = "collective/lists.rs"]
    pub mod lists;
    #[path = "datatype/memory.rs"]
    pub mod memory;
    #[path = "collective/transfer.rs"]
    pub mod transfer;
}

use shared::ffi;

/// The shared modules' names for these.
mod handles {
    pub use crate::host::Handle;
}

/// The error classes that are 1 and 2 in every MPI. Any other becomes the host's `MPI_ERR_OTHER`.
mod constants {
    pub const ERR_BUFFER: i32 = 1;
    pub const ERR_COUNT: i32 = 2;
    pub const ERR_OTHER: i32 = -1;
    pub use {ERR_OTHER as ERR_ARG, ERR_OTHER as ERR_NO_MEM};
    pub const UNDEFINED: i32 = -32766;
}
