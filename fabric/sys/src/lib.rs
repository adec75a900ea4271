//! Raw libfabric bindings, loaded at run time.
//!
//! Only the 1.15 API is asked for, which every later library still serves, so one binary runs on 1.15 to 2.x.

#[allow(missing_docs, non_camel_case_types)]
mod bindings;
mod calls;
mod load;
pub mod verbs;

pub use bindings::*;
pub use calls::*;
pub use load::{API_VERSION, Library, LoadError, Version};

/// Any peer, as the source of a receive.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;

/// A structure that the caller owns, followed by zeros: a later library may read or write fields that it has added.
#[repr(C)]
pub struct Padded<T>(pub T, [u64; 8]);

impl<T> Padded<T> {
    /// Pads `value`.
    pub fn new(value: T) -> Self {
        Self(value, [0; 8])
    }

    /// The structure, as a pointer that also covers the padding.
    pub fn as_ptr(&mut self) -> *mut T {
        std::ptr::from_mut(self).cast()
    }
}
