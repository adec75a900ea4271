//! Joining a job and leaving it.

use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use selvedge::Options;

use crate::comm::Comm;
use crate::error::raise;
use crate::request::seconds;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that made something. A forked child shares the rank's rings and sockets, and must keep off them.
#[derive(Clone, Copy)]
pub struct Process(u32);

impl Process {
    pub fn this() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub fn check(self) -> PyResult<()> {
        match self.0 == Self::this().0 {
            true => Ok(()),
            false => Err(PyRuntimeError::new_err("a forked child is no rank; make this call in its parent")),
        }
    }
}

#[pyfunction]
pub fn note_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// A rank's membership of its job, made by `init`. As a context manager it finishes, or after an exception leaves.
#[pyclass(frozen, module = "selvedge")]
pub struct Job {
    job: Mutex<Option<selvedge::Job>>,
    process: Process,
    /// The communicator of all ranks.
    #[pyo3(get)]
    world: Py<Comm>,
    /// This rank's node. Nodes are numbered from 0.
    #[pyo3(get)]
    node: usize,
    /// How many nodes the job has.
    #[pyo3(get)]
    node_count: usize,
    /// This rank's position among its node's ranks.
    #[pyo3(get)]
    local_rank: usize,
    /// How many ranks this rank's node has.
    #[pyo3(get)]
    local_size: usize,
    /// The libfabric provider, or None if all ranks talk through shared memory.
    #[pyo3(get)]
    provider: Option<String>,
}

/// `member` is the rank, the size and an allgather, where there is no launcher to join through.
#[pyfunction]
pub fn join(
    py: Python<'_>,
    member: Option<(usize, usize, Py<PyAny>)>,
    provider: Option<&str>,
    bind: Option<&str>,
    timeout: Option<f64>,
) -> PyResult<Job> {
    let mut options = Options::from_env().map_err(raise)?;
    if let Some(provider) = provider {
        options = options.provider(provider);
    }
    if let Some(bind) = bind {
        options = options.bind(bind.parse().map_err(|error| PyValueError::new_err(format!("bind: {error}")))?);
    }
    if let Some(timeout) = timeout {
        options = options.timeout(seconds(timeout)?);
    }
    let joined = py.detach(|| match &member {
        None => selvedge::init_with(options),
        Some((rank, size, allgather)) => selvedge::init_with_allgather(*rank, *size, options, |mine, all| {
            let parts: Vec<Vec<u8>> =
                Python::attach(|py| allgather.bind(py).call1((PyBytes::new(py, mine),))?.extract())?;
            if parts.len() != *size || parts.iter().any(|part| part.len() != mine.len()) {
                return Err("it must return each rank's bytes, in rank order".into());
            }
            all.copy_from_slice(&parts.concat());
            Ok(())
        }),
    });
    let job = joined.map_err(raise)?;
    Ok(Job {
        process: Process::this(),
        world: Comm::new(py, job.world().clone())?,
        node: job.node(),
        node_count: job.node_count(),
        local_rank: job.local_rank(),
        local_size: job.local_size(),
        provider: job.provider().map(String::from),
        job: Mutex::new(Some(job)),
    })
}

#[pymethods]
impl Job {
    /// Waits for this rank's calls in flight, and then for the other ranks to finish. A second call does nothing.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.process.check()?;
        let Some(job) = self.job.lock().take() else { return Ok(()) };
        let restore = py.import("selvedge._signals")?.call_method0("let_interrupt_kill")?;
        let finished = py.detach(|| job.finish());
        restore.call0()?;
        finished.map_err(raise)
    }

    /// Leaves at once, as exiting does. What was sent still arrives, and only a rank that waits for this one fails.
    fn leave(&self, py: Python<'_>) {
        let job = self.job.lock().take();
        py.detach(|| drop(job));
    }

    /// Fails the job on every rank, and exits with `code`.
    fn abort(&self, py: Python<'_>, code: i32) -> PyResult<()> {
        self.process.check()?;
        for name in ["stdout", "stderr"] {
            // The process ends whether or not its output can be written.
            drop(py.import("sys")?.getattr(name)?.call_method0("flush"));
        }
        let job = self.job.lock().take().ok_or_else(|| PyRuntimeError::new_err("this rank has left the job"))?;
        job.abort(code)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __exit__(&self, kind: &Bound<'_, PyAny>, _value: Py<PyAny>, _traceback: Py<PyAny>) -> PyResult<()> {
        if !kind.is_none() {
            self.leave(kind.py());
            return Ok(());
        }
        self.finish(kind.py())
    }
}
