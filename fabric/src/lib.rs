//! Memory, tagged messages, requests and the progress loop of selvedge.

mod combine;
pub mod endpoint;
pub mod libfabric;
mod shape;

pub use combine::Combine;
pub use shape::{Axis, Shape};

/// A process's number in the whole job.
pub type Rank = u32;
