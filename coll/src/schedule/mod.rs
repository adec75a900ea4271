//! One rank's part in a collective, as a graph of steps over ranges of named buffers.
#![forbid(unsafe_code)]

mod blocks;
mod builder;
mod edges;
mod graph;
mod overlap;
mod range;
mod step;

pub use blocks::RangeTable;
pub use builder::{Builder, StepId};
pub use graph::Schedule;
pub use step::{Buffer, Form, Forms, Range, Step};
