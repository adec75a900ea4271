"""Builds the wheel: maturin's module, the `selvedge` command, and a copy of the hwloc that both were linked with.

maturin alone packs either a module or a command. `pip wheel -C profile=dev` chooses another profile of cargo's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import maturin

SCRIPTS = Path("selvedge.data/scripts")


def build_command(profile: str) -> Path:
    build = ["cargo", "build", "--locked", "--profile", profile, "-p", "selvedge", "--bin", "selvedge"]
    messages = subprocess.check_output([*build, "--message-format=json-render-diagnostics"], text=True)
    return next(Path(path) for line in messages.splitlines() if (path := json.loads(line).get("executable")))


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    profile = (config_settings or {}).get("profile", "release")
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    shutil.copy(build_command(profile), SCRIPTS)
    with tempfile.TemporaryDirectory() as folder:
        plain = maturin.build_wheel(folder, {"build-args": f"--profile {profile} --auditwheel skip"})
        repaired = Path(folder, "repaired")
        subprocess.check_call([sys.executable, "-m", "auditwheel", "repair", "-w", repaired, Path(folder, plain)])
        return os.path.basename(shutil.copy(next(repaired.iterdir()), wheel_directory))
