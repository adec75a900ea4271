"""The ranks' side of test_torch.py. Each argument names a function to run."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import Tensor

import selvedge.torch

cpus = os.sched_getaffinity(0)
rank = int(os.environ.get("RANK") or os.environ["PMI_RANK"])
size = int(os.environ.get("WORLD_SIZE") or os.environ["PMI_SIZE"])
ranks = range(size)
method = "env://" if "RANK" in os.environ else Path("store").absolute().as_uri()
dist.init_process_group("selvedge", method, rank=rank, world_size=size)
assert os.sched_getaffinity(0) == cpus
assert isinstance(dist.group.WORLD, selvedge.torch.ProcessGroup)
gloo = dist.new_group(backend="gloo") if "RANK" in os.environ else None


def results(group: Any, dtype: Any, width: int, strided: bool, async_op: bool) -> Iterator[tuple[str, Any]]:
    """Makes every call. The values are small whole numbers, so that every order of adding is exact."""
    random = torch.Generator().manual_seed(rank)

    def new(rows: int) -> Tensor:
        tensor = torch.randint(0, 4, (rows, width), generator=random).to(dtype)
        return tensor.T.contiguous().T if strided else tensor

    def each() -> list[Tensor]:
        return [new(2) for _ in ranks]

    def call(function: Any, *arguments: Any, **keywords: Any) -> tuple[str, Any]:
        work = function(*arguments, **keywords, group=group, async_op=async_op)
        if async_op:
            work.wait()
        return f"{function.__name__} {keywords.get('op', '')}", arguments

    ops = [dist.ReduceOp.SUM, dist.ReduceOp.PRODUCT, dist.ReduceOp.MIN, dist.ReduceOp.MAX]
    ops += (
        [dist.ReduceOp.AVG] if dtype.is_floating_point else [dist.ReduceOp.BAND, dist.ReduceOp.BOR, dist.ReduceOp.BXOR]
    )
    for op in ops:
        yield call(dist.all_reduce, new(3), op=op)
        yield call(dist.reduce_scatter_single, new(2), new(2 * size), op=op)
    yield call(dist.reduce_scatter, new(2), each())
    name, reduced = call(dist.reduce, new(2), dst=1)
    yield name, reduced if rank == 1 else None
    yield call(dist.broadcast, new(2), src=1)
    yield call(dist.all_gather, each(), new(2))
    yield call(dist.all_gather_single, new(2 * size), new(2))
    yield call(dist.gather, new(2), each() if rank == 1 else None, dst=1)
    yield call(dist.scatter, new(2), each() if rank == 1 else None, src=1)
    yield call(dist.all_to_all_single, new(2 * size), new(2 * size))
    sent, received = [rank + 2 * peer for peer in ranks], [peer + 2 * rank for peer in ranks]
    yield call(dist.all_to_all_single, new(sum(received)), new(sum(sent)), received, sent)
    outputs, inputs = [new(rows) for rows in received], [new(rows) for rows in sent]
    if group is gloo:
        # gloo takes no uneven lists.
        dist.all_to_all_single(whole := torch.cat(outputs), torch.cat(inputs), received, sent, group)
        outputs = list(whole.split(received))
    else:
        call(dist.all_to_all, outputs, inputs)
    yield "all_to_all", outputs
    yield call(dist.barrier)
    for source in ((rank - 1) % size, None):
        work = dist.isend(new(2), (rank + 1) % size, group, tag=5)
        yield "recv", (dist.recv(into := new(2), source, group, tag=5), into)
        work.wait()


def calls() -> None:
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8):
        for width, strided, async_op in [(1, False, False), (3, True, True), (20_000, False, True), (3, True, False)]:
            # gloo takes only contiguous tensors.
            expected = list(results(gloo, dtype, width, False, False))
            for (name, ours), (_, theirs) in zip(results(None, dtype, width, strided, async_op), expected, strict=True):
                exact = {} if "AVG" in name else {"rtol": 0, "atol": 0}
                torch.testing.assert_close(ours, theirs, **exact, msg=f"{name}, {dtype}, {width} wide")
    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    assert objects == [{"rank": peer} for peer in ranks]


def subgroups() -> None:
    for members in ([0, 2], [1, 2], [0, 2], None):
        group = dist.new_group(members)
        if rank in (members or ranks):
            dist.all_reduce(data := torch.tensor([10**rank]), group=group)
            dist.broadcast(last := torch.tensor([rank]), 2, group)
            assert (data.item(), last.item()) == (sum(10**member for member in members or ranks), 2)
            dist.destroy_process_group(group)


def functional() -> None:
    from torch.distributed import _functional_collectives as collectives

    own, world = torch.full((size,), float(rank)), dist.group.WORLD
    assert collectives.all_reduce(own, "max", world).tolist() == [size - 1] * size
    assert collectives.all_gather_single(own[:1], 0, world).tolist() == list(ranks)
    assert collectives.reduce_scatter_single(own, "sum", 0, world).tolist() == [sum(ranks)]
    assert collectives.all_to_all_single(own, None, None, world).tolist() == list(ranks)


def train(wrap: Callable[[Any], Any], before_backward: Callable[[int], None] = lambda step: None) -> list[float]:
    torch.manual_seed(0)
    model = wrap(torch.nn.Sequential(torch.nn.Linear(8, 300), torch.nn.Tanh(), torch.nn.Linear(300, 1)))
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
    inputs = torch.randn(32, 8, generator=torch.Generator().manual_seed(rank))
    for step in range(10):
        optimizer.zero_grad()
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        before_backward(step)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def training() -> None:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    def replicated(group: Any) -> Callable[[Any], Any]:
        return lambda model: torch.nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.001)

    def sharded(group: Any) -> Callable[[Any], Any]:
        return lambda model: fully_shard(model, mesh=DeviceMesh.from_group(group, "cpu"))

    alone = train(lambda model: model)
    for wrap in (replicated, sharded):
        ours = train(wrap(dist.group.WORLD))
        assert ours == pytest.approx(train(wrap(gloo)), rel=1e-4)
        assert ours != pytest.approx(alone, rel=1e-2)


def overlap() -> None:
    work = dist.all_to_all_single(output := torch.zeros(size << 20), torch.ones(size << 20), async_op=True)
    deadline = time.monotonic() + 60
    while not output.all():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert work.get_future().wait()[0].data_ptr() == output.data_ptr()
    assert work.is_completed()


def forking_loader() -> None:
    loader = torch.utils.data.DataLoader(torch.arange(6.0), num_workers=2, multiprocessing_context="fork")
    for _ in range(2):
        work = dist.all_reduce(large := torch.ones(1 << 20), async_op=True)
        for step, batch in enumerate(loader):
            dist.all_reduce(batch)
            assert batch.item() == step * size
        work.wait()
        assert (large == size).all()


def refusals() -> None:
    with pytest.raises(TypeError, match="float32 and recv bfloat16"):
        dist.reduce_scatter_single(torch.zeros(1, dtype=torch.bfloat16), torch.zeros(size))
    with pytest.raises(ValueError, match="do not split"):
        dist.all_to_all_single(torch.zeros(size + 1, size), torch.zeros(size + 1, size))
    with pytest.raises(TypeError, match="cannot reduce int64"):
        dist.all_reduce(torch.zeros(1, dtype=torch.int64), dist.ReduceOp.AVG)
    dist.group.WORLD.comm.allreduce(direct := torch.ones(3, dtype=torch.bfloat16))
    assert (direct == size).all()


def again() -> None:
    dist.destroy_process_group()
    dist.init_process_group("selvedge")
    dist.all_reduce(data := torch.ones(1))
    assert data.item() == size


def fails(call: Callable[[], object], words: str) -> None:
    with pytest.raises(RuntimeError, match=words):
        call()
    assert time.time() - Path("fault").stat().st_mtime < 10
    print("as expected")
    sys.exit(0)


def die() -> None:
    if rank == 1:
        Path("fault").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def killed() -> None:
    def work() -> None:
        dist.barrier()
        die()
        dist.all_reduce(torch.ones(3))

    fails(work, "rank 1 died")


def killed_in_training() -> None:
    wrap = torch.nn.parallel.DistributedDataParallel
    fails(lambda: train(wrap, lambda step: die() if step == 5 else None), "rank 1 died")


def disagreeing() -> None:
    data = torch.ones(3)
    dist.barrier()
    Path("fault").touch()
    fails(lambda: dist.all_to_all_single(data.clone(), data) if rank == 1 else dist.all_reduce(data), "rank 1")


for name in sys.argv[1:]:
    globals()[name]()
dist.destroy_process_group()
print("passed")
