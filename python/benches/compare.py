"""Times selvedge beside gloo or mpi4py, taking turns in the same processes, and checks the data of both.

    torchrun --nproc-per-node 2 python/benches/compare.py gloo
    mpiexec -n 2 --bind-to core python python/benches/compare.py mpi4py

A figure is the median over batches of the slowest rank's mean. It includes rewriting the send buffer.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import selvedge

SIZES = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20]
BATCH_SECONDS = 0.004

Call = Callable[[], object]
# From the send and receive arrays to each case's two calls, selvedge's first.
Cases = Callable[[Any, Any, Any], dict[str, tuple[Call, Call]]]


def beside_gloo() -> tuple[selvedge.Comm, Cases]:
    import torch
    import torch.distributed as dist

    import selvedge.torch  # noqa: F401

    dist.init_process_group("selvedge")
    gloo = dist.new_group(backend="gloo")
    reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)

    def cases(*arrays: Any) -> dict[str, tuple[Call, Call]]:
        send, recv, share = map(torch.from_numpy, arrays)
        return {
            "alltoall": (
                lambda: dist.all_to_all_single(recv, send),
                lambda: dist.all_to_all_single(recv, send, group=gloo),
            ),
            "reduce_scatter": (lambda: reduce_scatter(share, send), lambda: reduce_scatter(share, send, group=gloo)),
        }

    return dist.group.WORLD.comm, cases


def beside_mpi4py() -> tuple[selvedge.Comm, Cases]:
    from mpi4py import MPI

    mpi = MPI.COMM_WORLD
    world = selvedge.init_with_allgather(mpi.rank, mpi.size, mpi.allgather).world

    def cases(send: Any, recv: Any, share: Any) -> dict[str, tuple[Call, Call]]:
        counts = [len(share)] * world.size
        return {
            "alltoall": (lambda: world.alltoall(send, recv), lambda: mpi.Alltoall(send, recv)),
            "alltoallv": (
                lambda: world.alltoallv(send, counts, recv, counts),
                lambda: mpi.Alltoallv((send, counts), (recv, counts)),
            ),
            "reduce_scatter": (
                lambda: world.reduce_scatter(send, share),
                lambda: mpi.Reduce_scatter_block(send, share),
            ),
        }

    return world, cases


def batch_usec(world: selvedge.Comm, call: Call, send: Any, steps: int) -> float:
    rewrite = send.view(np.uint8).fill
    world.barrier()
    call()
    began = time.perf_counter()
    for step in range(steps):
        rewrite(step & 63)
        call()
    world.allreduce(slowest := np.array([time.perf_counter() - began]), op="max")
    return float(slowest[0]) * 1e6 / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=["gloo", "mpi4py"])
    parser.add_argument("--rounds", type=int, default=21, help="batches for each library, case and size")
    arguments = parser.parse_args()
    world, cases = beside_gloo() if arguments.peer == "gloo" else beside_mpi4py()

    rows: dict[str, list[tuple[int, float, float]]] = {}
    for size in SIZES:
        # What every rank sends to every rank.
        blocks = np.random.default_rng(0).integers(0, 1000, (world.size, world.size, size // 4)).astype(np.float32)
        send, recv, share = np.empty(blocks[0].size, "f"), np.empty(blocks[0].size, "f"), np.empty(size // 4, "f")
        incoming = blocks[:, world.rank]
        for name, calls in cases(send, recv, share).items():
            for call in calls:
                send[:], recv[:], share[:] = blocks[world.rank].ravel(), -1, -1
                call()
                result, expected = (share, incoming.sum(0)) if name == "reduce_scatter" else (recv, incoming.ravel())
                np.testing.assert_array_equal(result, expected)
            steps = [max(5, int(BATCH_SECONDS * 1e6 / batch_usec(world, call, send, 20))) for call in calls]
            turns = list(zip(calls, steps, strict=True))
            times = [[batch_usec(world, call, send, count) for call, count in turns] for _ in range(arguments.rounds)]
            ours, theirs = map(statistics.median, zip(*times, strict=True))
            rows.setdefault(name, []).append((size, ours, theirs))

    for name, cells in rows.items() if world.rank == 0 else []:
        print(f"{name:<16}{'bytes':>8}{'selvedge µs':>14}{arguments.peer + ' µs':>14}{'ratio':>8}")
        for size, ours, theirs in cells:
            print(f"{size:>24}{ours:>14.2f}{theirs:>14.2f}{theirs / ours:>8.2f}")
        print(f"{'geometric mean':>24}{statistics.geometric_mean(theirs / ours for _, ours, theirs in cells):>36.2f}")


if __name__ == "__main__":
    main()
