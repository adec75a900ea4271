//! Raw libfabric bindings, loaded at run time.
//!
//! Only the 1.15 API is asked for, which every later library still serves, so one binary runs on 1.15 to 2.x.

#[allow(missing_docs, non_camel_case_types)]
mod bindings;
mod calls;
mod load;

pub use bindings::*;
pub use calls::*;
pub use load::{API_VERSION, Library, LoadError, Version};

/// Any peer, as the source of a receive.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
