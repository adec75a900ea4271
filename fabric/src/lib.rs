//! Memory, tagged messages, requests and the progress loop of selvedge.
//!
//! An [`Engine`] is the protocol. A [`Member`] puts one behind a lock, watches over it and closes it, and
//! [`Worker`] is the handle through which threads use it.

mod engine;
mod error;
mod health;
mod memory;
mod queue;
mod runtime;
#[cfg(feature = "sim")]
pub mod sim;
mod sync;
mod transport;
mod wire;

pub use engine::matching::MatchKey;
pub use engine::{
    Advance, Claimed, Config, Counters, Engine, Miss, Part, RequestId, Status, Task, TaskContext, Traffic,
};
pub use error::{Error, Failure, FailureKind, ResourceError};
pub use health::{CallId, Checks, doubling_distances, ranks_at};
pub use memory::{Axis, Combine, Fold, Region, Shape, Span};
pub use runtime::member::Member;
pub use runtime::threads::Threads;
pub use runtime::worker::{Locked, Standing, Worker};
pub use transport::shm::board::{BOARD_RANKS, POSTING_BYTES, Subject};
pub use transport::shm::{ShmConfig, Way};
pub use transport::{Transport, net::endpoint, ofi};
pub use wire::WIRE_VERSION;

/// A process's number in the whole job.
pub type Rank = u32;

/// The requests that an engine has room for before it must allocate.
const INITIAL_REQUESTS: usize = 1024;
