"""The ranks' side of test_numpy.py. Each argument names a function to run."""

import array
import ctypes
import gc
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import selvedge

Array = np.ndarray[Any, Any]

job = selvedge.init(timeout=2 if "overdue" in sys.argv else 200)
world = job.world
rank, size = world.rank, world.size
ranks = range(size)


def block(source: int, target: int, count: int) -> Array:
    return np.arange(count, dtype=np.int32) + 1_000_000 * source + 100_000 * target


def wait_until(done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def blocking(name: str, *arguments: Any, **keywords: Any) -> None:
    assert getattr(world, name)(*arguments, **keywords) is None


def nonblocking(name: str, *arguments: Any, **keywords: Any) -> None:
    request = getattr(world.start, name)(*arguments, **keywords)
    request.wait()
    assert request.test()


def persistent(name: str, *arguments: Any, **keywords: Any) -> None:
    plan = getattr(world.plan, name)(*arguments, **keywords)
    arrays = [(argument, argument.copy()) for argument in arguments if isinstance(argument, np.ndarray)]
    plan.start().wait()
    for argument, before in arrays:
        argument[...] = before
    plan.run()


def exchanges(call: Callable[..., None], count: int) -> None:
    send = np.concatenate([block(rank, peer, count) for peer in ranks])
    expected = np.concatenate([block(peer, rank, count) for peer in ranks])
    call("alltoall", send, recv := np.zeros_like(expected))
    call("alltoall", send)
    assert_array_equal([recv, send], [expected] * 2)

    counts = [count * ((rank + peer) % 3) for peer in ranks]
    send = np.concatenate([block(rank, peer, 2 * counts[peer]) for peer in ranks])
    expected = np.concatenate([block(peer, rank, 2 * counts[peer]) for peer in ranks])
    call("alltoallv", send, counts, recv := np.zeros_like(expected), np.array(counts), width=2)
    call("alltoallv", send, counts, width=2)
    assert_array_equal([recv, send], [expected] * 2)

    # The same block goes to all, and the received ones lie in reverse.
    counts = [count + peer for peer in ranks]
    expected = np.concatenate([block(peer, 0, counts[peer]) for peer in reversed(ranks)])
    places = {"send_displacements": [0] * size, "recv_displacements": [sum(counts[peer + 1 :]) for peer in ranks]}
    send, recv = block(rank, 0, counts[rank]), np.zeros_like(expected)
    call("alltoallv", send, [counts[rank]] * size, recv, counts, **places)
    assert_array_equal(recv, expected)


def gathers(call: Callable[..., None], count: int, counts: list[int] | None) -> None:
    root = size - 1
    parts = [block(peer, 1, counts[peer] if counts else count) for peer in ranks]
    own, whole = parts[rank], np.concatenate(parts)
    started = np.concatenate([part * (peer == rank) for peer, part in enumerate(parts)])

    call("allgather", own, recv := np.zeros_like(whole), counts=counts)
    call("allgather", data := started.copy(), counts=counts)
    assert_array_equal([recv, data], [whole] * 2)

    call("gather", own, recv := np.zeros_like(whole), root, counts=counts)
    call("gather", data := started.copy() if rank == root else own, root=root, counts=counts)
    assert_array_equal(recv, whole * (rank == root))
    assert_array_equal(data, whole if rank == root else own)

    call("scatter", whole if rank == root else None, recv := np.zeros_like(own), root, counts=counts)
    call("scatter", data := whole.copy() if rank == root else np.zeros_like(own), root=root, counts=counts)
    assert_array_equal(recv, own)
    assert_array_equal(data, whole if rank == root else own)

    call("broadcast", data := whole * (rank == root), root)
    assert_array_equal(data, whole)


def sums(call: Callable[..., None], count: int, counts: list[int] | None) -> None:
    shares = counts or [count] * size
    vectors = np.array([block(peer, 0, sum(shares)) for peer in ranks])
    own, total = vectors[rank], vectors.sum(axis=0)

    def check(name: str, expected: Array | None, **keywords: Any) -> None:
        call(name, own, recv := np.zeros_like(own if expected is None else expected, np.int32), **keywords)
        call(name, data := own.copy(), **keywords)
        if expected is not None:
            assert_array_equal([recv, data[: len(expected)]], [expected] * 2)

    check("allreduce", total)
    check("reduce", total if rank == size - 1 else None, root=size - 1)
    check("reduce_scatter", total[sum(shares[:rank]) :][: shares[rank]], counts=counts)
    check("scan", vectors[: rank + 1].sum(axis=0))
    check("scan", vectors[:rank].sum(axis=0) if rank else None, exclusive=True)


def collectives() -> None:
    for call in (blocking, nonblocking, persistent):
        call("barrier")
        for count in (0, 3, 20_000):
            exchanges(call, count)
            for counts in (None, [count * peer + 1 for peer in ranks]):
                gathers(call, count, counts)
                sums(call, count, counts)


def reductions() -> None:
    arithmetic: dict[Any, Any] = {"sum": np.add.reduce, "product": np.multiply.reduce}
    order: dict[Any, Any] = {"min": np.minimum.reduce, "max": np.maximum.reduce}
    bits: dict[Any, Any] = {"and": np.bitwise_and.reduce, "or": np.bitwise_or.reduce, "xor": np.bitwise_xor.reduce}
    average: dict[Any, Any] = {"average": np.mean}
    for codes, ops in [
        ("bhiqBHIQ?", arithmetic | order | bits),
        ("efd", arithmetic | order | average),
        ("FD", arithmetic | average),
    ]:
        for code in codes:
            vectors = np.random.default_rng(1).integers(-3, 4, (size, 50)).astype(code)
            for op, define in ops.items():
                world.allreduce(data := vectors[rank].copy(), op=op)
                expected = define(vectors, axis=0).astype(code)
                assert np.allclose(data, expected, rtol=1e-3 if op == "average" else 0), (code, op)


def messages() -> None:
    following, preceding = (rank + 1) % size, (rank - 1) % size
    for count in (0, 5, 100_000):
        request = world.irecv(into := np.zeros(count + 1, np.int32))
        world.send(block(rank, 0, count), following, tag=count)
        status = request.wait()
        assert (status.source, status.tag, status.len_bytes) == (preceding, count, 4 * count)
        assert_array_equal(into, [*block(preceding, 0, count), 0])
    sent = world.isend(b"bytes", following, 9)
    wait_until(lambda: world.try_probe(tag=9))
    world.recv(text := bytearray(5), preceding, 9)
    assert (text, sent.wait(), world.try_probe(tag=9)) == (bytearray(b"bytes"), None, None)

    counts = [rank + 2 * peer for peer in ranks]
    send = np.concatenate([block(rank, peer, 3 * counts[peer]) for peer in ranks])
    expected = np.concatenate([block(peer, rank, 3 * (peer + 2 * rank)) for peer in ranks])
    received = world.shuffle(send, counts, recv := np.zeros_like(expected), width=3)
    data = np.concatenate([send, np.zeros_like(expected)])
    assert received == world.ishuffle(data, counts, width=3).wait() == [peer + 2 * rank for peer in ranks]
    assert_array_equal([recv, data[: len(recv)]], [expected] * 2)


def splits() -> None:
    def members(comm: selvedge.Comm | None) -> list[int] | None:
        if comm is None:
            return None
        comm.allgather(np.array([rank]), all_ranks := np.zeros(comm.size, int))
        return [int(member) for member in all_ranks]

    assert members(world.duplicate()) == list(ranks)
    assert members(world.split(rank % 2, size - rank)) == list(ranks[rank % 2 :: 2][::-1])
    assert members(world.split(None)) is None
    assert members(world.subset([size - 1])) == ([rank] if rank == size - 1 else None)
    assert members(world.split_by_node()) == [rank - job.local_rank + local for local in range(job.local_size)]


class OnlyDLPack:
    def __init__(self, wrapped: Array) -> None:
        self.__dlpack__ = wrapped.__dlpack__


def odd_arrays() -> None:
    def refused(kind: type[Exception], words: str, *arrays: Any, call: Any = world.allreduce, **keywords: Any) -> None:
        with pytest.raises(kind, match=words):
            call(*arrays, **keywords)

    frozen = np.ones(4)
    frozen.flags.writeable = False
    for wrap in (np.asarray, OnlyDLPack):
        refused(ValueError, "read-only", wrap(frozen))
        refused(ValueError, "not C-contiguous", wrap(np.ones(8)[::2]))
        refused(ValueError, "not C-contiguous", wrap(np.ones((2, 3)).T))
        refused(TypeError, "float32 and recv float64", wrap(np.ones(4, "f")), wrap(np.ones(4)))
        refused(TypeError, "cannot reduce int64", wrap(np.ones(4, int)), op="average")
        world.allreduce(wrap(frozen), wrap(recv := np.zeros((2, 1, 2))))
        assert_array_equal(recv, size)
    refused(TypeError, "not list", [1.0])
    refused(TypeError, "Python objects", np.array([None, None]), call=world.alltoall)
    refused(TypeError, "Python objects", np.zeros(2, [("a", "i4"), ("b", "O")]), call=world.alltoall)
    refused(TypeError, "cannot reduce", np.ones(4, np.dtype("f8").newbyteorder()))
    refused(ValueError, "not aligned", np.zeros(17, "B")[1:].view("d"))
    refused(ValueError, "no operation", np.ones(4), op="add")
    refused(ValueError, "3 elements do not divide among 2", np.ones(3), call=world.alltoall)
    refused(selvedge.Error, "no rank 5", np.ones(3), 5, call=world.send)
    refused(selvedge.Error, "alltoallv", np.ones(2), [2, 2], call=world.alltoallv)

    # NumPy has no device arrays, so this capsule only claims to be one.
    capsule = np.ones(4).__dlpack__()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = 2
    refused(ValueError, "device's memory", capsule)

    world.alltoall(records := np.array([(rank, peer) for peer in ranks], [("Origin", "i2"), ("to", ">f8")]))
    assert records.tolist() == [(peer, rank) for peer in ranks]
    world.allreduce(numbers := array.array("i", [rank + 1]))
    assert numbers[0] == 3
    data = block(rank, 0, 100_001)
    world.allreduce(data[:-1], data[1:])
    assert_array_equal(data[1:], block(0, 0, 100_000) + block(1, 0, 100_000))
    refused(ValueError, "overlap", data[:-1], data[1:], call=world.plan.allreduce)


def interrupts() -> None:
    data = np.ones(3)
    if rank == 0:
        request = world.start.allreduce(data)
        with pytest.raises(TimeoutError):
            request.wait(0.01)
        waits: list[Callable[[], object]] = [request.wait, lambda: world.recv(np.zeros(1), 1)]
        for wait in waits:
            # The timer's thread can only run if the wait has released the GIL.
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                wait()
        Path("interrupted").touch()
        request.wait()
    else:
        wait_until(Path("interrupted").exists)
        world.allreduce(data)
    assert_array_equal(data, 2)


def threads() -> None:
    def add(comm: selvedge.Comm, data: Array) -> None:
        for _ in range(20):
            comm.allreduce(data)
        shared.wait()

    shared, arrays = world.irecv(bytearray(1)), np.ones((4, 5000))
    workers = [threading.Thread(target=add, args=(world.duplicate(), data)) for data in arrays]
    for worker in workers:
        worker.start()
    wait_until(lambda: arrays.min() == 2**20)
    world.send(b"x", 1 - rank)
    for worker in workers:
        worker.join()
    assert shared.wait().source == 1 - rank


def overlap() -> None:
    request = world.start.allreduce(np.ones(1 << 20), recv := np.zeros(1 << 20)).overlap()
    wait_until(lambda: (recv == 2).all())
    request.wait()


def fork() -> None:
    request = world.irecv(text := bytearray(1), 1 - rank)
    if (child := os.fork()) == 0:
        for call in (world.barrier, request.wait, job.finish):
            with pytest.raises(RuntimeError, match="forked child"):
                call()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    world.send(b"x", 1 - rank)
    request.wait()
    assert text == b"x"


def dropped() -> None:
    if rank == 1:
        wait_until(Path("dropped").exists)
        world.allreduce(data := np.ones(1 << 18))
        assert_array_equal(data, 2)
    else:
        world.start.allreduce(data := np.ones(1 << 18))
        alive = weakref.ref(data)
        del data
        gc.collect()
        assert alive() is not None
        Path("dropped").touch()
        wait_until(lambda: world.try_probe(tag=1) or alive() is None)


def delivered_once() -> None:
    for tested in (True, False):
        request = world.irecv(first := bytearray(1), 1 - rank)
        world.send(b"a", 1 - rank)
        world.send(b"b", 1 - rank)
        wait_until(request.test if tested else world.try_probe)
        del request
        world.recv(second := bytearray(1), 1 - rank)
        assert bytes(first + second) == b"ab"


def deserted() -> None:
    if rank == 0:
        with pytest.raises(selvedge.Error) as raised:
            world.recv(bytearray(1))
        assert raised.value.kind == "PeerFinished"


def fails(call: Callable[[], object], kind: str, culprits: set[int]) -> None:
    with pytest.raises(selvedge.Error) as raised:
        call()
    error = raised.value
    assert (error.kind, error.fatal, error.culprit in culprits) == (kind, True, True), error
    assert f"rank {error.culprit}" in str(error)
    print("as expected")
    sys.exit(0)


def killed() -> None:
    if rank == 1:
        world.recv(bytearray(1))
        world.recv(bytearray(1))
        os.kill(os.getpid(), signal.SIGKILL)
    world.send(b"x", 1)
    fails(lambda: world.allreduce(np.ones(4)), "PeerDied", {1})


def disagreeing() -> None:
    fails(lambda: world.allreduce(np.ones(4, "f" if rank else "i")), "Disagreement", set(ranks))


def overdue() -> None:
    if rank == 0:
        try:
            fails(lambda: world.recv(bytearray(1), 2), "TimedOut", {2})
        finally:
            Path("failed").touch()
    wait_until(Path("failed").exists)
    sys.exit(0)


def aborted() -> None:
    if rank == 1:
        print("last words", end="")
        job.abort(7)
    time.sleep(60)


for name in sys.argv[1:]:
    globals()[name]()
job.finish()
print(f"passed of {size}")
