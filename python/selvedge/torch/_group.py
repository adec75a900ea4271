"""torch's calls, in terms of a communicator's. Their names and arguments are those of torch's C++ class."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .. import Comm, Job, Request
from ._work import Copies, Work, copy_back

if TYPE_CHECKING:
    from .._native import _Op

_OPS: "dict[Any, _Op]" = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PRODUCT: "product",
    dist.ReduceOp.AVG: "average",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.BAND: "and",
    dist.ReduceOp.BOR: "or",
    dist.ReduceOp.BXOR: "xor",
}

# A shorter message is sent eagerly, and is not worth waking the progress thread for.
_OVERLAPPED_BYTES = 4096

_DONE = Work([], [], [])


def _op(opts: Any) -> "_Op":
    """A direct call may give an operation, or nothing, in place of the options."""
    op = getattr(opts, "reduceOp", opts) or dist.ReduceOp.SUM
    try:
        return _OPS[getattr(op, "op", op)]
    except KeyError:
        raise ValueError(f"selvedge has no {getattr(op, 'op', op)}; scale the tensor and use SUM") from None


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts) or 0)


def _read(tensor: Tensor) -> Any:
    # A capsule is several times as quick as `__dlpack__`, and takes tensors that require gradients.
    return to_dlpack(tensor.contiguous())


def _written(tensor: Tensor, copies: Copies) -> Any:
    staged = tensor.contiguous()
    if staged is not tensor:
        copies.append((tensor, staged))
    return to_dlpack(staged)


def _lens(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _one_dtype(tensors: Sequence[Tensor]) -> None:
    if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        raise TypeError("the tensors of a list have different dtypes; give them one")


def _read_all(tensors: Sequence[Tensor]) -> Any:
    _one_dtype(tensors)
    return to_dlpack(torch.cat([tensor.detach().reshape(-1) for tensor in tensors]))


def _written_all(tensors: Sequence[Tensor], copies: Copies) -> Any:
    _one_dtype(tensors)
    lens = _lens(tensors)
    whole = tensors[0].new_empty(sum(lens))
    copies.extend(zip(tensors, whole.split(lens), strict=True))
    return to_dlpack(whole)


def _work(requests: Sequence[Request[Any]], results: list[Tensor], copies: Copies, opts: Any) -> Work:
    if getattr(opts, "asyncOp", True):
        return Work([request.overlap() for request in requests], results, copies)
    for request in requests:
        request.wait()
    if copies:
        copy_back(copies)
    return _DONE


def _message(request: Request[Any], tensor: Tensor, copies: Copies) -> Work:
    return Work([request.overlap() if tensor.nbytes >= _OVERLAPPED_BYTES else request], [tensor], copies)


class ProcessGroup(dist.ProcessGroup):
    """A process group over `comm`, on which the program may make selvedge's own calls too."""

    def __init__(self, comm: Comm, job: Job | None = None) -> None:
        super().__init__(comm.rank, comm.size)
        self.comm, self._start, self._job = comm, comm.start, job
        self._name = self._description = ""

    def barrier(self, opts: Any = None) -> Work:
        return _work([self._start.barrier()], [], [], opts)

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> Work:
        copies: Copies = []
        requests = [self._start.broadcast(_written(tensor, copies), _root(opts)) for tensor in tensors]
        return _work(requests, tensors, copies, opts)

    def allreduce(self, tensors: list[Tensor] | Tensor, opts: Any = None) -> Work:
        copies: Copies = []
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        requests = [self._start.allreduce(_written(tensor, copies), None, _op(opts)) for tensor in tensors]
        return _work(requests, tensors, copies, opts)

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        copies: Copies = []
        requests = [self._start.reduce(_written(tensor, copies), None, _op(opts), _root(opts)) for tensor in tensors]
        return _work(requests, tensors, copies, opts)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        copies: Copies = []
        [parts], [own] = outputs, inputs
        request = self._start.allgather(_read(own), _written_all(parts, copies), counts=_lens(parts))
        return _work([request], parts, copies, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        copies: Copies = []
        pairs = zip(inputs, outputs, strict=True)
        requests = [self._start.allgather(_read(own), _written(whole, copies)) for own, whole in pairs]
        return _work(requests, outputs, copies, opts)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        copies: Copies = []
        parts = outputs[0] if outputs else []
        request = self._start.gather(_read(inputs[0]), _written_all(parts, copies) if parts else None, _root(opts))
        return _work([request], parts, copies, opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        copies: Copies = []
        whole = _read_all(inputs[0]) if inputs and inputs[0] else None
        return _work([self._start.scatter(whole, _written(outputs[0], copies), _root(opts))], outputs, copies, opts)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> Work:
        copies: Copies = []
        [share], [parts] = outputs, inputs
        request = self._start.reduce_scatter(_read_all(parts), _written(share, copies), _op(opts), counts=_lens(parts))
        return _work([request], outputs, copies, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        copies: Copies = []
        request = self._start.reduce_scatter(_read(input), _written(output, copies), _op(opts))
        return _work([request], [output], copies, opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        copies: Copies = []
        requests = [
            self._start.reduce_scatter(_read(whole), _written(share, copies), _op(opts))
            for whole, share in zip(inputs, outputs, strict=True)
        ]
        return _work(requests, outputs, copies, opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        copies: Copies = []
        request = self._start.alltoallv(_read_all(inputs), _lens(inputs), _written_all(outputs, copies), _lens(outputs))
        return _work([request], outputs, copies, opts)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        copies: Copies = []
        # Always an alltoallv, since some ranks may give split sizes and others none.
        send_counts, recv_counts = self._counts(input, input_rows), self._counts(output, output_rows)
        request = self._start.alltoallv(_read(input), send_counts, _written(output, copies), recv_counts)
        return _work([request], [output], copies, opts)

    def _counts(self, tensor: Tensor, rows: list[int]) -> list[int]:
        size, height = self.comm.size, tensor.shape[0]
        if not rows and height % size == 0:
            return [tensor.numel() // size] * size
        if len(rows) != size or sum(rows) != height:
            raise ValueError(f"{height} rows do not split among {size} ranks as {rows or 'equal blocks'}")
        width = tensor.numel() // max(height, 1)
        return [count * width for count in rows]

    def send(self, tensors: list[Tensor], to: int, tag: int = 0) -> Work:
        return _message(self.comm.isend(_read(tensors[0]), to, tag), tensors[0], [])

    def recv(self, tensors: list[Tensor], source: int | None, tag: int = 0) -> Work:
        copies: Copies = []
        return _message(self.comm.irecv(_written(tensors[0], copies), source, tag), tensors[0], copies)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    allreduce_coalesced = allreduce
    # The names in older releases of torch.
    alltoall_base = all_to_all_single
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    def shutdown(self) -> None:
        """Leaves without waiting for the other ranks, since programs also call this after an error."""
        if self._job is not None:
            self._job.leave()

    abort = shutdown

    def getBackendName(self) -> str:
        return "selvedge"

    # torch would keep these in a C++ backend, which this group lacks.
    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupName(self) -> str:
        return self._name

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def getGroupDesc(self) -> str:
        return self._description
