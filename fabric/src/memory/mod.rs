//! The memory that the engine maps, and that it keeps track of for its callers.

mod mapping;
mod region;
mod stash;

pub(crate) use mapping::{Mapping, page_bytes, prefer_huge_pages};
pub use region::Region;
pub(crate) use region::{RegionTable, Tracked};
pub(crate) use stash::{Stash, Stashed};
