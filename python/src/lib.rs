//! `selvedge._native`. Every call starts a request, and a blocking one then waits for it without the GIL.
//!
//! The docstrings are here. `selvedge/_native.pyi` has the types, and stubtest keeps the two alike.
#![cfg(feature = "extension")]

mod array;
mod collectives;
mod comm;
mod dlpack;
mod element;
mod error;
mod job;
mod plan;
mod request;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        collectives::Collectives,
        comm::Comm,
        error::Error,
        job::{Job, join, note_fork},
        plan::Plan,
        request::{Request, Status},
    };
}
