//! The memory that the engine maps, and that it keeps track of for its callers.

mod combine;
mod mapping;
mod region;
mod shape;
mod span;
mod unexpected_buffer;

pub use combine::Combine;
pub(crate) use mapping::{Mapping, page_bytes, prefer_huge_pages};
pub use region::Region;
pub(crate) use region::{RegionEntry, RegionTable};
pub use shape::{Axis, Shape};
pub(crate) use span::FixedSpan;
pub use span::{Fold, Span};
pub(crate) use unexpected_buffer::{Buffered, UnexpectedBuffer};
