//! The library's errors, as exceptions.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(
    selvedge,
    Error,
    PyRuntimeError,
    "Why a call failed.\n\n`kind` is a name such as \"PeerDied\" or \"Disagreement\", `culprit` the job's rank to blame or \
     None, and `fatal` whether every later call fails too."
);

#[cold]
pub fn raise(error: impl Into<selvedge::Error>) -> PyErr {
    let error = error.into();
    let exception = Error::new_err(error.to_string());
    let described = Python::attach(|py| {
        let value = exception.value(py);
        value.setattr("kind", format!("{:?}", error.kind()))?;
        value.setattr("culprit", error.culprit())?;
        value.setattr("fatal", error.is_fatal())
    });
    described.err().unwrap_or(exception)
}
