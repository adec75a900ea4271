"""Runs the programs of numpy_ranks.py."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import Run, require, selvedge_run


@pytest.mark.parametrize(("size", "options"), [(1, []), (4, []), (3, ["--provider=tcp"]), (4, ["--nodes=2"])])
def test_every_call_gives_its_definition(run: Run, size: int, options: list[str]) -> None:
    ended = run(selvedge_run(size, *options), "numpy_ranks.py", "collectives", "reductions", "messages", "splits")
    assert ended.stdout.count("passed") == size


@pytest.mark.parametrize(
    "program", ["odd_arrays", "interrupts", "threads", "overlap", "fork", "dropped", "delivered_once", "deserted"]
)
def test_on_two_ranks(run: Run, program: str) -> None:
    assert run(selvedge_run(2), "numpy_ranks.py", program).stdout.count("passed") == 2


@pytest.mark.parametrize(("program", "survivors"), [("killed", 2), ("disagreeing", 3), ("overdue", 1)])
def test_an_error_has_its_kind_and_culprit(run: Run, program: str, survivors: int) -> None:
    ended = run(selvedge_run(3, "--keep-going"), "numpy_ranks.py", program, check=False)
    assert ended.stdout.count("as expected") == survivors


def test_abort_gives_the_job_its_code(run: Run) -> None:
    ended = run(selvedge_run(2), "numpy_ranks.py", "aborted", check=False)
    assert (ended.returncode, ended.stdout) == (7, "last words")


@pytest.mark.parametrize("launcher", ["mpiexec.mpich", "mpirun.openmpi --allow-run-as-root --oversubscribe"])
def test_under_an_mpi_launcher(run: Run, launcher: str) -> None:
    require(shutil.which(launcher.split()[0]), launcher)
    ended = run([*launcher.split(), "-n", "3", sys.executable], "numpy_ranks.py", "messages")
    assert ended.stdout.count("passed of 3") == 3


def test_the_manuals_program_runs(run: Run, tmp_path: Path) -> None:
    program = tmp_path / "program.py"
    for page, printed in [("README.md", "[4.]"), ("docs/python.md", "[0. 1. 1. 2. 2. 2. 3. 3. 3. 3.]")]:
        text = (Path(__file__).parents[2] / page).read_text()
        program.write_text(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0])
        assert run(selvedge_run(4), str(program)).stdout.count(printed) == 4


def test_the_wheel_brings_its_own_hwloc() -> None:
    import selvedge

    loaded = re.findall(r"/\S*libhwloc\S*", Path("/proc/self/maps").read_text())
    assert {Path(path).parent for path in loaded} == {Path(selvedge.__file__).resolve().parents[1] / "selvedge.libs"}
