//! A communicator: its messages, its shuffles, and the communicators that are made from it.

use pyo3::prelude::*;
use selvedge::{Source, Tag};

use crate::array::Array;
use crate::collectives::{Collectives, Style};
use crate::error::raise;
use crate::request::{Outcome, Request, Status};

type This<'py> = Bound<'py, Comm>;
type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// Ranks that exchange messages and make collective calls together.
///
/// All ranks make one communicator's collective calls in one order, so threads that make them each need a duplicate.
#[pyclass(frozen, extends = Collectives, module = "selvedge")]
pub struct Comm {
    /// This process's number here, from 0.
    #[pyo3(get)]
    rank: usize,
    /// How many ranks there are.
    #[pyo3(get)]
    size: usize,
    /// The same collectives, nonblocking: `comm.start.alltoall(send, recv)` returns a Request.
    #[pyo3(get)]
    start: Py<Collectives>,
    /// The same collectives, persistent: `comm.plan.alltoall(send, recv)` returns a Plan.
    #[pyo3(get)]
    plan: Py<Collectives>,
}

impl Comm {
    pub fn new(py: Python<'_>, comm: selvedge::Comm) -> PyResult<Py<Self>> {
        let styled = |style| Collectives::new(comm.clone(), style);
        let (start, plan) = (Py::new(py, styled(Style::Start))?, Py::new(py, styled(Style::Plan))?);
        let own = Self { rank: comm.rank(), size: comm.size(), start, plan };
        Py::new(py, PyClassInitializer::from(styled(Style::Block)).add_subclass(own))
    }
}

fn comm<'a>(this: &'a This<'_>) -> PyResult<&'a selvedge::Comm> {
    this.as_super().get().comm()
}

fn wanted(source: Option<usize>, tag: Option<u32>) -> (Source, Tag) {
    (source.map_or(Source::Any, Source::Rank), tag.map_or(Tag::Any, Tag::Is))
}

#[pymethods]
impl Comm {
    /// Sends `data` to rank `to`.
    #[pyo3(signature = (data, to, tag=0))]
    fn send(this: &This, data: Object, to: usize, tag: u32) -> Outcome {
        Self::isend(this, data, to, tag)?.finish(this.py())
    }

    /// Starts a `send`.
    #[pyo3(signature = (data, to, tag=0))]
    fn isend(this: &This, data: Object, to: usize, tag: u32) -> PyResult<Request> {
        Request::new(comm(this)?.isend::<u8, _>(Array::new(data, false)?.memory(this.py()), to, tag))
    }

    /// Receives a message into the front of `into`, and returns its Status. None accepts any source, or any tag.
    #[pyo3(signature = (into, source=None, tag=None))]
    fn recv(this: &This, into: Object, source: Option<usize>, tag: Option<u32>) -> Outcome {
        Self::irecv(this, into, source, tag)?.finish(this.py())
    }

    /// Starts a `recv`.
    #[pyo3(signature = (into, source=None, tag=None))]
    fn irecv(this: &This, into: Object, source: Option<usize>, tag: Option<u32>) -> PyResult<Request> {
        let (source, tag) = wanted(source, tag);
        Request::new(comm(this)?.irecv::<u8, _>(Array::new(into, true)?.memory(this.py()), source, tag))
    }

    /// The Status of the message that `recv` would take, or None if none has arrived.
    #[pyo3(signature = (source=None, tag=None))]
    fn try_probe(this: &This, source: Option<usize>, tag: Option<u32>) -> PyResult<Option<Status>> {
        let (source, tag) = wanted(source, tag);
        Ok(comm(this)?.try_probe(source, tag).map_err(raise)?.map(Status::from))
    }

    /// An alltoallv that needs only the send counts, in rows of `width` elements. It returns the received counts.
    ///
    /// The rows land at the front of `recv`. Without one they replace those of `send`, using `budget_bytes` of scratch.
    /// If any rank has too little room, all raise the same Error, no row has moved, and the job goes on.
    #[pyo3(signature = (send, counts, recv=None, *, width=1, budget_bytes=16777216))]
    fn shuffle(
        this: &This,
        send: Object,
        counts: Vec<usize>,
        recv: Option<Object>,
        width: usize,
        budget_bytes: usize,
    ) -> Outcome {
        Self::ishuffle(this, send, counts, recv, width, budget_bytes)?.finish(this.py())
    }

    /// Starts a `shuffle`.
    #[pyo3(signature = (send, counts, recv=None, *, width=1, budget_bytes=16777216))]
    fn ishuffle(
        this: &This,
        send: Object,
        counts: Vec<usize>,
        recv: Option<Object>,
        width: usize,
        budget_bytes: usize,
    ) -> PyResult<Request> {
        let (py, comm) = (this.py(), comm(this)?);
        let (send, recv) = this.as_super().get().arrays(send, recv, true)?;
        let width = width.saturating_mul(send.element.len_bytes);
        match recv {
            Some(recv) => {
                Request::new(comm.ishuffle_into::<u8, _, _>(send.memory(py), &counts, width, recv.memory(py)))
            }
            None => Request::new(comm.ishuffle_in_place::<u8, _>(send.memory(py), &counts, width, budget_bytes)),
        }
    }

    /// The same ranks, with tags and an order of collective calls of their own. It counts as a collective call.
    fn duplicate(this: &This) -> PyResult<Py<Self>> {
        Self::new(this.py(), comm(this)?.duplicate())
    }

    /// The ranks that gave the same `color`, in the order of their keys. A rank whose color is None gets None.
    #[pyo3(signature = (color, key=0))]
    fn split(this: &This, color: Option<usize>, key: usize) -> PyResult<Option<Py<Self>>> {
        let (py, comm) = (this.py(), comm(this)?);
        // The split cannot be interrupted, so late ranks are waited for here.
        Request::new(comm.ibarrier())?.finish(py)?;
        py.detach(|| comm.split(color, key)).map_err(raise)?.map(|part| Self::new(py, part)).transpose()
    }

    /// The ranks on this rank's node. It counts as a collective call.
    fn split_by_node(this: &This) -> PyResult<Py<Self>> {
        Self::new(this.py(), comm(this)?.split_by_node())
    }

    /// The communicator whose rank `i` is `ranks[i]` here, or None if this one is not listed. Only those need call it.
    fn subset(this: &This, ranks: Vec<usize>) -> PyResult<Option<Py<Self>>> {
        comm(this)?.subset(&ranks).map_err(raise)?.map(|part| Self::new(this.py(), part)).transpose()
    }

    fn __repr__(&self) -> String {
        format!("Comm(rank={}, size={})", self.rank, self.size)
    }
}
