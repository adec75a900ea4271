"""Messages and fast collectives for cluster jobs, on any array with the buffer protocol or DLPack.

    with selvedge.init() as job:
        data = numpy.ones(1000)
        job.world.allreduce(data)

`import selvedge.torch` adds a backend to torch.distributed.
"""

import atexit
import os
from collections.abc import Callable, Sequence

from . import _native, _signals, _store
from ._native import Collectives, Comm, Error, Job, Plan, Request, Status

__all__ = ["Collectives", "Comm", "Error", "Job", "Plan", "Request", "Status", "init", "init_with_allgather"]

os.register_at_fork(after_in_child=_native.note_fork)


def init(*, provider: str | None = None, bind: str | None = None, timeout: float | None = None) -> Job:
    """Joins the job of `selvedge run`, srun, mpirun or torchrun. A program started alone is a job of one rank.

    The arguments override SELVEDGE_PROVIDER, SELVEDGE_BIND and SELVEDGE_TIMEOUT, and the other variables apply too.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return _join(None, provider, bind, timeout)
    import torch.distributed

    store, rank, size = next(torch.distributed.rendezvous("env://"))
    return _join((rank, size, _store.allgather_through(store, rank, size)), provider, bind, timeout)


def init_with_allgather(
    rank: int,
    size: int,
    allgather: Callable[[bytes], Sequence[bytes]],
    *,
    provider: str | None = None,
    bind: str | None = None,
    timeout: float | None = None,
) -> Job:
    """Joins a job without a launcher. `allgather(mine)` returns every rank's bytes in rank order, as mpi4py's does."""
    return _join((rank, size, allgather), provider, bind, timeout)


def _join(
    member: tuple[int, int, Callable[[bytes], Sequence[bytes]]] | None,
    provider: str | None,
    bind: str | None,
    timeout: float | None,
) -> Job:
    restore = _signals.let_interrupt_kill()
    try:
        job = _native.join(member, provider, bind, timeout)
    finally:
        restore()
    # This also keeps the job alive for a program that holds only its communicator.
    atexit.register(job.leave)
    return job
