"""Starts jobs of the installed package."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

Run = Callable[..., subprocess.CompletedProcess[str]]


def require(present: object, what: str) -> None:
    if not present:
        (pytest.fail if os.environ.get("SELVEDGE_REQUIRE_ALL") == "1" else pytest.skip)(f"{what} is not installed")


def selvedge_run(size: int, *options: str) -> list[str]:
    command = shutil.which("selvedge", path=os.path.dirname(sys.executable))
    assert command, "the wheel did not bring the command"
    return [command, "run", "-n", str(size), *options, sys.executable]


@pytest.fixture
def run(tmp_path: Path) -> Run:
    """Runs a function of a file in this folder on each rank, in an empty folder."""

    def run(
        launcher: Sequence[str], file: str, *arguments: str, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        command = ["timeout", "--kill-after=10", "280", *launcher, str(Path(__file__).parent / file), *arguments]
        # BLAS's threads would count as threads that may yet send.
        command[:0] = ["env", "OPENBLAS_NUM_THREADS=1"]
        ended = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        print(ended.stdout, ended.stderr)
        assert ended.returncode == 0 or not check
        return ended

    return run
