"""Joins a job through one of torch's stores."""

import itertools
from collections.abc import Callable
from typing import Any


def allgather_through(store: Any, rank: int, size: int) -> Callable[[bytes], list[bytes]]:
    """Rank 0 collects the parts, so that the store serves a few requests for each rank and not for each pair."""
    # A store outlives its jobs when torchrun restarts them, or a program joins again.
    attempt = store.add(f"selvedge/attempts/{rank}", 1)
    rounds = itertools.count()

    def allgather(mine: bytes) -> list[bytes]:
        key = f"selvedge/{attempt}/{next(rounds)}"
        store.set(f"{key}/{rank}", mine)
        if rank == 0:
            store.set(key, b"".join(store.get(f"{key}/{peer}") for peer in range(size)))
        whole = store.get(key)
        return [whole[peer * len(mine) : (peer + 1) * len(mine)] for peer in range(size)]

    return allgather
