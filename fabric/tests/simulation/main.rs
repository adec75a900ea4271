//! Random programs on simulated networks. A failure prints its seed.
#![cfg(not(loom))]

mod endings;
mod messages;
mod programs;
mod steps;
mod world;

use selvedge_fabric::Span;

/// The tests keep every buffer alive, and leave it alone, until its operation is done or its world is dropped.
fn span(bytes: &mut [u8]) -> Span {
    // SAFETY: as above.
    unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
}
