//! The machine, rank placement, NIC choice and job layout of selvedge.

mod layout;

pub use layout::{Layout, Location};
