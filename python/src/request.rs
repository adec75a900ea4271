//! A call in flight, and the one way to wait for it.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTimeoutError, PyValueError};
use pyo3::prelude::*;
use selvedge::{Pending, Receive, Shuffling};

use crate::array::Memory;
use crate::error::raise;
use crate::job::Process;

/// How long a wait leaves Python's signal handlers without a turn.
const SLICE: Duration = Duration::from_millis(100);

/// A message that was received or probed: its `source`, its `tag` and its `len_bytes`.
#[pyclass(frozen, get_all, module = "selvedge")]
pub struct Status {
    source: usize,
    tag: u32,
    len_bytes: usize,
}

#[pymethods]
impl Status {
    fn __repr__(&self) -> String {
        format!("Status(source={}, tag={}, len_bytes={})", self.source, self.tag, self.len_bytes)
    }
}

impl From<selvedge::Status> for Status {
    fn from(status: selvedge::Status) -> Self {
        Self { source: status.source, tag: status.tag, len_bytes: status.len_bytes }
    }
}

pub type Outcome = PyResult<Py<PyAny>>;

/// Any of the library's requests.
pub trait InFlight: Send + Sync {
    fn wait_for(&self, limit: Duration, blocks: bool) -> bool;
    /// Gives it up. A receive has let go of its array when this returns.
    fn discard(self: Box<Self>);
    /// Unless it is done, the progress thread drives it from then on.
    fn poll(&mut self, py: Python<'_>) -> Poll<Outcome>;
}

macro_rules! in_flight {
    ($($request:ty: |$output:pat_param| $value:expr, $discard:expr;)*) => {$(
        impl InFlight for $request {
            fn wait_for(&self, limit: Duration, blocks: bool) -> bool {
                if blocks { self.block_for(limit) } else { Pending::wait_for(self, limit) }
            }

            fn discard(self: Box<Self>) {
                let _ = $discard(*self);
            }

            fn poll(&mut self, py: Python<'_>) -> Poll<Outcome> {
                let polled = Future::poll(Pin::new(self), &mut Context::from_waker(Waker::noop()));
                polled.map(|output| output.map_err(raise).and_then(|$output| $value.into_py_any(py)))
            }
        }
    )*};
}

in_flight! {
    selvedge::Request<()>: |_| None::<bool>, drop;
    selvedge::Request<Memory>: |_| None::<bool>, drop;
    selvedge::Request<(Memory, Memory)>: |_| None::<bool>, drop;
    Receive<Memory>: |(_, status)| Status::from(status), Receive::cancel;
    Shuffling<Memory>: |(_, routes)| routes.received_counts(), drop;
    Shuffling<(Memory, Memory)>: |(_, routes)| routes.received_counts(), drop;
}

enum State {
    Running(Box<dyn InFlight>),
    Done(Outcome),
}

/// A call in flight. Leave its arrays alone until it is done.
///
/// If it is dropped, a receive is cancelled, or completed if a message has matched it. Any other call runs on, and
/// keeps its arrays alive.
#[pyclass(frozen, generic, module = "selvedge")]
pub struct Request {
    /// Those who wait share it, and need no GIL while they do.
    state: RwLock<State>,
    process: Process,
}

impl Request {
    pub fn new(started: Result<impl InFlight + 'static, impl Into<selvedge::Error>>) -> PyResult<Self> {
        let state = RwLock::new(State::Running(Box::new(started.map_err(raise)?)));
        Ok(Self { state, process: Process::this() })
    }

    fn wait_for(&self, limit: Duration, blocks: bool) -> bool {
        match &*self.state.read_recursive() {
            State::Running(request) => request.wait_for(limit, blocks),
            State::Done(_) => true,
        }
    }

    fn poll(&self, py: Python<'_>) -> Option<Outcome> {
        // A thread that waits leaves within a slice, or at once if the call is done.
        let mut state = loop {
            match self.state.try_write() {
                Some(state) => break state,
                None => py.detach(|| drop(self.state.write())),
            }
        };
        if let State::Running(request) = &mut *state
            && let Poll::Ready(outcome) = request.poll(py)
        {
            *state = State::Done(outcome);
        }
        let State::Done(outcome) = &*state else { return None };
        Some(outcome.as_ref().map(|value| value.clone_ref(py)).map_err(|error| error.clone_ref(py)))
    }

    pub fn finish(&self, py: Python<'_>) -> Outcome {
        self.wait(py, None)
    }
}

/// The library would keep a dropped receive's message in its memory, which here is still the program's array.
impl Drop for Request {
    fn drop(&mut self) {
        if matches!(self.state.get_mut(), State::Running(_)) && self.process.check().is_ok() {
            Python::attach(|py| {
                if let State::Running(request) = std::mem::replace(self.state.get_mut(), State::Done(Ok(py.None()))) {
                    py.detach(|| request.discard());
                }
            });
        }
    }
}

pub fn seconds(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| PyValueError::new_err(format!("{seconds} is not a timeout")))
}

#[pymethods]
impl Request {
    /// Waits without the GIL, and returns what the blocking call would. It may be called again, and from any thread.
    ///
    /// After `timeout` seconds it raises TimeoutError. Then, as after Ctrl-C, the call is still in flight.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Outcome {
        self.process.check()?;
        let deadline = timeout.map(seconds).transpose()?.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let left = deadline.map_or(SLICE, |deadline| deadline.saturating_duration_since(Instant::now()));
            if py.detach(|| self.wait_for(left.min(SLICE), timeout.is_none()))
                && let Some(outcome) = self.poll(py)
            {
                return outcome;
            }
            py.check_signals()?;
            if left.is_zero() {
                return Err(PyTimeoutError::new_err("the call is still in flight"));
            }
        }
    }

    /// Whether `wait` would return at once. If not, it first moves everything in flight on a little.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        self.process.check()?;
        Ok(py.detach(|| self.wait_for(Duration::ZERO, false)) && self.poll(py).is_some())
    }

    /// Has the progress thread drive the call while the program computes, and returns the request.
    fn overlap<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        this.get().process.check()?;
        // An error is kept for `wait`.
        drop(this.get().poll(this.py()));
        Ok(this)
    }
}
