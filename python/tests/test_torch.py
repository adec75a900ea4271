"""Runs the programs of torch_ranks.py."""

import importlib.util
import sys

import pytest
from conftest import Run, require, selvedge_run


@pytest.fixture(autouse=True)
def _torch() -> None:
    require(importlib.util.find_spec("torch"), "torch")


def torchrun(size: int) -> list[str]:
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}", "--master-addr=127.0.0.1"]


def test_every_call_and_training_give_what_gloo_gives(run: Run) -> None:
    programs = ["calls", "subgroups", "functional", "training", "overlap", "forking_loader", "refusals", "again"]
    assert run(torchrun(3), "torch_ranks.py", *programs).stdout.count("passed") == 3


def test_the_plain_package_joins_under_torchrun(run: Run) -> None:
    assert run(torchrun(2), "numpy_ranks.py", "messages").stdout.count("passed of 2") == 2


# torchrun would end the survivors before they could speak.
@pytest.mark.parametrize(("program", "survivors"), [("killed", 2), ("killed_in_training", 2), ("disagreeing", 3)])
def test_an_error_names_the_rank_within_ten_seconds(run: Run, program: str, survivors: int) -> None:
    ended = run(selvedge_run(3, "--keep-going"), "torch_ranks.py", program, check=False)
    assert ended.stdout.count("as expected") == survivors
