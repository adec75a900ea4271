//! The collectives, each written once for the three styles. Those that only move data take it as bytes.
#![expect(clippy::too_many_arguments, reason = "most are Python's keywords")]

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use selvedge::{Blocks, Failed, InPlacePlan, Pod};

use crate::array::{Array, Memory};
use crate::element::with_operation;
use crate::error::raise;
use crate::job::Process;
use crate::plan::Plan;
use crate::request::{Outcome, Request};

type Object<'a, 'py> = &'a Bound<'py, PyAny>;
type Counts = Option<Vec<usize>>;
type Started<B> = Result<selvedge::Request<B>, Failed<B>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Block,
    Start,
    Plan,
}

/// The collectives of a communicator: blocking on a Comm, nonblocking on its `start` and persistent on its `plan`.
///
/// Without `recv`, a call works in place. Counts and displacements are in elements. `op` is "sum", "product",
/// "average", "min", "max", "and", "or" or "xor".
#[pyclass(frozen, subclass, generic, module = "selvedge")]
pub struct Collectives {
    comm: selvedge::Comm,
    style: Style,
    process: Process,
}

impl Collectives {
    pub fn new(comm: selvedge::Comm, style: Style) -> Self {
        Self { comm, style, process: Process::this() }
    }

    pub fn comm(&self) -> PyResult<&selvedge::Comm> {
        self.process.check().map(|()| &self.comm)
    }

    /// A call's arrays. `written` says whether this rank's `send` is written when it stands alone.
    pub fn arrays(&self, send: Object, recv: Option<Object>, written: bool) -> PyResult<(Array, Option<Array>)> {
        self.process.check()?;
        let Some(recv) = recv else { return Ok((Array::new(send, written)?, None)) };
        let (py, send, recv) = (send.py(), Array::new(send, false)?, Array::new(recv, true)?);
        if send.element != recv.element {
            let (send, recv) = (send.element, recv.element);
            return Err(PyTypeError::new_err(format!("send holds {send} and recv {recv}; give them one dtype")));
        }
        match send.overlaps(&recv) {
            false => Ok((send, Some(recv))),
            true if self.style != Style::Plan => Ok((send.copied(py)?, Some(recv))),
            true => Err(PyValueError::new_err("a plan's arrays overlap; leave recv out to work in place")),
        }
    }

    fn numbers(&self, send: Object, recv: Option<Object>, written: bool) -> PyResult<(Array, Option<Array>)> {
        let (send, recv) = self.arrays(send, recv, written)?;
        recv.iter().chain([&send]).try_for_each(Array::check_aligned)?;
        Ok((send, recv))
    }

    /// The elements in each rank's equal block of `whole`, which must be as many as `part` has.
    fn block(&self, whole: &Array, part: Option<&Array>) -> PyResult<usize> {
        let (len, size) = (whole.len(), self.comm.size());
        match part.map(Array::len) {
            Some(block) if block.checked_mul(size) != Some(len) => {
                Err(PyValueError::new_err(format!("{len} elements are not {size} blocks of {block}")))
            }
            _ if !len.is_multiple_of(size) => {
                Err(PyValueError::new_err(format!("{len} elements do not divide among {size} ranks")))
            }
            _ => Ok(len / size),
        }
    }

    /// The bytes of a block, where `whole` has them all on the root, and `part` or else `whole` has this rank's.
    fn rooted_block(&self, whole: &Array, part: Option<&Array>, root: usize) -> PyResult<usize> {
        match self.comm.rank() == root {
            true => Ok(self.block(whole, part)? * whole.element.len_bytes),
            false => Ok(part.unwrap_or(whole).len_bytes()),
        }
    }

    fn conclude(&self, py: Python<'_>, request: Request) -> Outcome {
        if self.style == Style::Block { request.finish(py) } else { request.into_py_any(py) }
    }

    fn apart<T: Pod>(
        &self,
        py: Python<'_>,
        (send, recv): (Array, Array),
        start: impl FnOnce(Memory, Memory) -> Started<(Memory, Memory)>,
        plan: impl FnOnce() -> selvedge::Result<selvedge::Plan<T>>,
    ) -> Outcome {
        if self.style != Style::Plan {
            return self.conclude(py, Request::new(start(send.memory(py), recv.memory(py)))?);
        }
        let mut plan = plan().map_err(raise)?;
        Plan::new(move |py| Request::new(plan.start(send.memory(py), recv.memory(py)))).into_py_any(py)
    }

    fn in_place<T: Pod>(
        &self,
        py: Python<'_>,
        data: Array,
        start: impl FnOnce(Memory) -> Started<Memory>,
        plan: impl FnOnce() -> selvedge::Result<InPlacePlan<T>>,
    ) -> Outcome {
        if self.style != Style::Plan {
            return self.conclude(py, Request::new(start(data.memory(py)))?);
        }
        let mut plan = plan().map_err(raise)?;
        Plan::new(move |py| Request::new(plan.start(data.memory(py)))).into_py_any(py)
    }
}

fn same_len(send: &Array, recv: Option<&Array>) -> PyResult<usize> {
    match recv.map(Array::len).filter(|&len| len != send.len()) {
        Some(len) => Err(PyValueError::new_err(format!("send has {} elements and recv {len}", send.len()))),
        None => Ok(send.len()),
    }
}

fn blocks<'a>(counts: &'a [usize], displacements: &'a Counts, row_bytes: usize) -> Blocks<'a> {
    let blocks = Blocks::new(counts).width(row_bytes);
    displacements.as_ref().map_or(blocks, |displacements| blocks.at(displacements))
}

/// Makes a call apart or in place. For each, it takes the nonblocking call and the plan, with their arguments.
macro_rules! call {
    (
        $self:ident, $py:ident, $element:ty, $send:ident, $recv:ident,
        $start:ident $arguments:tt, $plan:ident $planned:tt, $start_in_place:ident, $plan_in_place:ident
    ) => {
        match $recv {
            Some(recv) => $self.apart::<$element>(
                $py,
                ($send, recv),
                |send, recv| call!(@with $self.comm, $start::<$element, _, _>(send, recv), $arguments),
                || $self.comm.$plan $planned,
            ),
            None => $self.in_place::<$element>(
                $py,
                $send,
                |data| call!(@with $self.comm, $start_in_place::<$element, _>(data), $arguments),
                || $self.comm.$plan_in_place $planned,
            ),
        }
    };
    (@with $comm:expr, $method:ident::<$($type:ty),*>($($memory:ident),*), ($($argument:expr),*)) => {
        $comm.$method::<$($type),*>($($memory,)* $($argument),*)
    };
}

#[pymethods]
impl Collectives {
    /// Returns once every rank has called it.
    fn barrier(&self, py: Python<'_>) -> Outcome {
        if self.style != Style::Plan {
            return self.conclude(py, Request::new(self.comm()?.ibarrier())?);
        }
        let mut plan = self.comm()?.barrier_plan().map_err(raise)?;
        Plan::new(move |_| Request::new(plan.start())).into_py_any(py)
    }

    /// Copies the `data` of `root` to every rank's.
    #[pyo3(signature = (data, root=0))]
    fn broadcast(&self, py: Python<'_>, data: Object, root: usize) -> Outcome {
        let (data, _) = self.arrays(data, None, true)?;
        let (comm, len) = (&self.comm, data.len_bytes());
        self.in_place::<u8>(py, data, |data| comm.ibroadcast::<u8, _>(data, root), || comm.broadcast_plan(len, root))
    }

    /// Sends the `i`th of `send`'s equal blocks to rank `i`, and receives rank `i`'s as the `i`th of `recv`.
    #[pyo3(signature = (send, recv=None))]
    fn alltoall(&self, py: Python<'_>, send: Object, recv: Option<Object>) -> Outcome {
        let (send, recv) = self.arrays(send, recv, true)?;
        same_len(&send, recv.as_ref())?;
        let block = self.block(&send, None)? * send.element.len_bytes;
        call!(self, py, u8, send, recv, ialltoall(), alltoall_plan(block), ialltoall_in_place, alltoall_in_place_plan)
    }

    /// An alltoall whose blocks each have their own length and place, in rows of `width` elements.
    ///
    /// In place, the two blocks that a pair of ranks trade are equally long. Where they are not, use `shuffle`.
    #[pyo3(signature = (
        send, send_counts, recv=None, recv_counts=None, *, send_displacements=None, recv_displacements=None, width=1
    ))]
    fn alltoallv(
        &self,
        py: Python<'_>,
        send: Object,
        send_counts: Vec<usize>,
        recv: Option<Object>,
        recv_counts: Counts,
        send_displacements: Counts,
        recv_displacements: Counts,
        width: usize,
    ) -> Outcome {
        let (comm, (send, recv)) = (&self.comm, self.arrays(send, recv, true)?);
        let row_bytes = send.element.len_bytes.saturating_mul(width);
        let sent = blocks(&send_counts, &send_displacements, row_bytes);
        match (recv, recv_counts) {
            (Some(recv), Some(counts)) => {
                let received = blocks(&counts, &recv_displacements, row_bytes);
                let start = |send, recv| comm.ialltoallv::<u8, _, _>(send, sent, recv, received);
                self.apart::<u8>(py, (send, recv), start, || comm.alltoallv_plan(sent, received))
            }
            (None, None) if recv_displacements.is_none() => {
                let start = |data| comm.ialltoallv_in_place::<u8, _>(data, sent);
                self.in_place::<u8>(py, send, start, || comm.alltoallv_in_place_plan(sent))
            }
            _ => Err(PyTypeError::new_err("give both recv and recv_counts, or neither to work in place")),
        }
    }

    /// Collects each rank's `send` in every rank's `recv`. In place, `send` has all blocks, this rank's filled in.
    ///
    /// The blocks are equal, unless all ranks give the same `counts`.
    #[pyo3(signature = (send, recv=None, *, counts=None))]
    fn allgather(&self, py: Python<'_>, send: Object, recv: Option<Object>, counts: Counts) -> Outcome {
        let (send, recv) = self.arrays(send, recv, true)?;
        if let Some(counts) = counts {
            let blocks = Blocks::new(&counts).width(send.element.len_bytes);
            return call!(
                self,
                py,
                u8,
                send,
                recv,
                iallgatherv(blocks),
                allgatherv_plan(blocks),
                iallgatherv_in_place,
                allgatherv_in_place_plan
            );
        }
        let block = self.block(recv.as_ref().unwrap_or(&send), recv.as_ref().map(|_| &send))? * send.element.len_bytes;
        call!(
            self,
            py,
            u8,
            send,
            recv,
            iallgather(),
            allgather_plan(block),
            iallgather_in_place,
            allgather_in_place_plan
        )
    }

    /// Collects each rank's `send` in the `recv` of `root`. Other ranks need no `recv`.
    ///
    /// In place, the root's `send` has all blocks, its own filled in. Blocks are equal unless all ranks give `counts`.
    #[pyo3(signature = (send, recv=None, root=0, *, counts=None))]
    fn gather(&self, py: Python<'_>, send: Object, recv: Option<Object>, root: usize, counts: Counts) -> Outcome {
        let is_root = self.comm.rank() == root;
        let (send, recv) = self.arrays(send, recv.filter(|_| is_root), is_root)?;
        if let Some(counts) = counts {
            let blocks = Blocks::new(&counts).width(send.element.len_bytes);
            let own = counts.get(root).filter(|_| is_root && recv.is_none());
            let len = own.map_or(send.len_bytes(), |count| count.saturating_mul(send.element.len_bytes));
            return call!(
                self,
                py,
                u8,
                send,
                recv,
                igatherv(blocks, root),
                gatherv_plan(len, blocks, root),
                igatherv_in_place,
                gatherv_in_place_plan
            );
        }
        let block = self.rooted_block(recv.as_ref().unwrap_or(&send), recv.as_ref().map(|_| &send), root)?;
        call!(self, py, u8, send, recv, igather(root), gather_plan(block, root), igather_in_place, gather_in_place_plan)
    }

    /// Fills rank `i`'s `recv` with the `i`th block of the `send` of `root`. Other ranks' `send` may be None.
    ///
    /// In place, the root's `send` stays as it is, and another's is filled. Blocks are equal unless all give `counts`.
    #[pyo3(signature = (send, recv=None, root=0, *, counts=None))]
    fn scatter(
        &self,
        py: Python<'_>,
        send: Option<Object>,
        recv: Option<Object>,
        root: usize,
        counts: Counts,
    ) -> Outcome {
        let is_root = self.comm.rank() == root;
        let (first, second) = if is_root { (send, recv) } else { (recv.or(send), None) };
        let first = first.ok_or_else(|| PyTypeError::new_err("the root needs send, and the other ranks recv"))?;
        let (send, recv) = self.arrays(first, second, !is_root)?;
        if let Some(counts) = counts {
            let blocks = Blocks::new(&counts).width(send.element.len_bytes);
            let own = counts.get(root).filter(|_| is_root && recv.is_none());
            let given = recv.as_ref().unwrap_or(&send).len_bytes();
            let len = own.map_or(given, |count| count.saturating_mul(send.element.len_bytes));
            return call!(
                self,
                py,
                u8,
                send,
                recv,
                iscatterv(blocks, root),
                scatterv_plan(len, blocks, root),
                iscatterv_in_place,
                scatterv_in_place_plan
            );
        }
        let block = self.rooted_block(&send, recv.as_ref(), root)?;
        call!(
            self,
            py,
            u8,
            send,
            recv,
            iscatter(root),
            scatter_plan(block, root),
            iscatter_in_place,
            scatter_in_place_plan
        )
    }

    /// Reduces all ranks' `send` element by element, into every rank's `recv`.
    #[pyo3(signature = (send, recv=None, op="sum"))]
    fn allreduce(&self, py: Python<'_>, send: Object, recv: Option<Object>, op: &str) -> Outcome {
        let (send, recv) = self.numbers(send, recv, true)?;
        let len = same_len(&send, recv.as_ref())?;
        with_operation!(send.element, op, |op| call!(
            self,
            py,
            _,
            send,
            recv,
            iallreduce(op),
            allreduce_plan(len, op),
            iallreduce_in_place,
            allreduce_in_place_plan
        ))
    }

    /// Reduces all ranks' `send` element by element, into the `recv` of `root`. Other ranks need no `recv`.
    #[pyo3(signature = (send, recv=None, op="sum", root=0))]
    fn reduce(&self, py: Python<'_>, send: Object, recv: Option<Object>, op: &str, root: usize) -> Outcome {
        let is_root = self.comm.rank() == root;
        let (send, recv) = self.numbers(send, recv.filter(|_| is_root), is_root)?;
        let len = same_len(&send, recv.as_ref())?;
        with_operation!(send.element, op, |op| call!(
            self,
            py,
            _,
            send,
            recv,
            ireduce(op, root),
            reduce_plan(len, op, root),
            ireduce_in_place,
            reduce_in_place_plan
        ))
    }

    /// Reduces all ranks' `send`, and leaves rank `i` the `i`th share, at the front of its `recv`, or of `send` in place.
    ///
    /// The shares are equal, unless all ranks give the same `counts`.
    #[pyo3(signature = (send, recv=None, op="sum", *, counts=None))]
    fn reduce_scatter(&self, py: Python<'_>, send: Object, recv: Option<Object>, op: &str, counts: Counts) -> Outcome {
        let (send, recv) = self.numbers(send, recv, true)?;
        if let Some(counts) = &counts {
            return with_operation!(send.element, op, |op| call!(
                self,
                py,
                _,
                send,
                recv,
                ireduce_scatter(counts, op),
                reduce_scatter_plan(counts, op),
                ireduce_scatter_in_place,
                reduce_scatter_in_place_plan
            ));
        }
        let block = self.block(&send, recv.as_ref())?;
        with_operation!(send.element, op, |op| call!(
            self,
            py,
            _,
            send,
            recv,
            ireduce_scatter_block(op),
            reduce_scatter_block_plan(block, op),
            ireduce_scatter_block_in_place,
            reduce_scatter_block_in_place_plan
        ))
    }

    /// Reduces the `send` of ranks 0 to this one. If `exclusive`, its own is left out, and rank 0 gets nothing.
    #[pyo3(signature = (send, recv=None, op="sum", *, exclusive=false))]
    fn scan(&self, py: Python<'_>, send: Object, recv: Option<Object>, op: &str, exclusive: bool) -> Outcome {
        let (send, recv) = self.numbers(send, recv, true)?;
        let len = same_len(&send, recv.as_ref())?;
        with_operation!(send.element, op, |op| match exclusive {
            true => call!(
                self,
                py,
                _,
                send,
                recv,
                iexclusive_scan(op),
                exclusive_scan_plan(len, op),
                iexclusive_scan_in_place,
                exclusive_scan_in_place_plan
            ),
            false => call!(self, py, _, send, recv, iscan(op), scan_plan(len, op), iscan_in_place, scan_in_place_plan),
        })
    }
}
