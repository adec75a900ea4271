"""Importing this registers "selvedge" as a backend of torch.distributed, for CPU tensors.

import selvedge.torch
torch.distributed.init_process_group("selvedge")
"""

import os
from typing import Any

import torch.distributed as dist

from .. import init_with_allgather
from .._store import allgather_through
from ._group import ProcessGroup

__all__ = ["ProcessGroup"]


def _create(options: Any, _backend_options: object) -> ProcessGroup:
    world = dist.group.WORLD
    if isinstance(world, ProcessGroup):
        comm = world.comm.subset(options.global_ranks_in_group or range(world.comm.size))
        assert comm is not None, "torch makes a group only on its members"
        return ProcessGroup(comm)
    rank, size = options.group_rank, options.group_size
    job = init_with_allgather(
        rank,
        size,
        allgather_through(options.store, rank, size),
        # torch has sized its thread pools for the CPUs that the process has now.
        bind=None if os.environ.get("SELVEDGE_BIND") else "none",
        timeout=None if os.environ.get("SELVEDGE_TIMEOUT") else options.timeout.total_seconds(),
    )
    return ProcessGroup(job.world, job)


dist.Backend.register_backend("selvedge", _create, extended_api=True, devices=["cpu"])
