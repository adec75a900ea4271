//! Memory, tagged messages, requests and the progress loop of selvedge.
//!
//! An [`Engine`] is the protocol. A [`Member`] puts one behind a lock, watches over it and closes it, and
//! [`Fabric`] is the handle through which threads use it.

mod bell;
mod combine;
mod copy;
mod doubling;
pub mod endpoint;
mod engine;
mod error;
mod fork;
#[cfg(feature = "sim")]
pub mod in_memory;
pub mod libfabric;
mod lock;
mod matching;
mod member;
mod memory;
mod net;
mod node;
mod os;
mod queue;
mod shape;
mod span;
mod sync;
mod threads;
#[cfg(feature = "sim")]
pub mod virtual_time;
mod watcher;
mod wire;

pub use combine::Combine;
pub use doubling::{doubling_distances, ranks_at};
pub use engine::{
    Advance, Call, Checks, Claimed, Config, Counters, Engine, Lane, Miss, OpId, Port, Status, Task, Traffic,
};
pub use error::{Error, Failure, FailureKind, ResourceError};
pub use lock::{Fabric, Locked, Standing};
pub use matching::Key;
pub use member::Member;
pub use memory::Region;
pub use node::Neighbours;
pub use shape::{Axis, Shape};
pub use span::{Fold, Span};
pub use threads::Threads;
pub use wire::WIRE_VERSION;

/// A process's number in the whole job.
pub type Rank = u32;

/// The requests that an engine has room for before it must allocate.
const INITIAL_REQUESTS: usize = 1024;
