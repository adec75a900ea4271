//! A persistent collective, bound to its arrays.

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::job::Process;
use crate::request::{Outcome, Request};

type Start = dyn FnMut(Python<'_>) -> PyResult<Request> + Send;

/// A collective that is planned once and started many times, on the arrays that it was given.
///
/// Making it is a collective call. After that, ranks may start their plans in different orders.
#[pyclass(frozen, module = "selvedge")]
pub struct Plan {
    start: Mutex<Box<Start>>,
    process: Process,
}

impl Plan {
    pub fn new(start: impl FnMut(Python<'_>) -> PyResult<Request> + Send + 'static) -> Self {
        Self { start: Mutex::new(Box::new(start)), process: Process::this() }
    }
}

#[pymethods]
impl Plan {
    /// Starts it. It is an error if the last start has not been waited for.
    fn start(&self, py: Python<'_>) -> PyResult<Request> {
        self.process.check()?;
        self.start.try_lock().ok_or_else(|| PyRuntimeError::new_err("another thread is starting this plan"))?(py)
    }

    /// Starts it and waits.
    fn run(&self, py: Python<'_>) -> Outcome {
        self.start(py)?.finish(py)
    }
}
