"""Staging a venv that holds its own torch, on two nodes of the Slurm lab. Needs root and strace."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterable
from pathlib import Path

from report import Row, interleaved, main

LAB = Path(__file__).resolve().parent.parent / "tests" / "lab" / "slurm-lab"
PACKAGES = ("torch", "torchgen", "functorch", "numpy", "typing_extensions", "ezpz")
ROUNDS = 3


def build(env: Path) -> None:
    venv.create(env, symlinks=True)
    (site,) = env.glob("lib/*/site-packages")
    for name in PACKAGES:
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name != "__init__.py":
            shutil.copy2(origin, site)
            continue
        for folder in (origin.parent, origin.parent.with_suffix(".libs")):
            if folder.exists():
                shutil.copytree(folder, site / folder.name)


def ezpz(*args: str) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "ezpz", *args], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began


def stage() -> float:
    return ezpz("stage", "--dst", "/mnt/env")


def stage_afresh() -> float:
    subprocess.run(["srun", "sh", "-c", "rm -rf /mnt/* .ezpz-packs-*"], check=True)
    return stage()


def shared_calls(*flags: str) -> int:
    """By one rank. With -y, a call on a descriptor names its file too."""
    trace = ["strace", "-f", "-y", "-s", "0", "-e", "trace=%file,%desc", "-o", "trace"]
    ezpz("launch", "-n", "1", *flags, "--", *trace, "python", "-c", "import torch, ezpz")
    lines = Path("trace").read_text(errors="replace").splitlines()
    assert any("libtorch_cpu" in line for line in lines)
    return sum(os.environ["VIRTUAL_ENV"] in line for line in lines)


def inside_the_job() -> dict[str, float]:
    figures = interleaved(ROUNDS, first=stage_afresh, again=stage)
    return figures | {"staged": shared_calls("--stage"), "unstaged": shared_calls()}


def measure() -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as folder:
        env = Path(folder).resolve() / "env"
        build(env)
        active = {"VIRTUAL_ENV": str(env), "PATH": f"{env}/bin:{os.environ['PATH']}"}
        job = [LAB, "salloc", "-Q", "-N2", "--exclusive", sys.executable, __file__, "inside"]
        environ = os.environ | active | {"EZPZ_SCRATCH": "/mnt", "LAB_NODES": "2"}
        figures = json.loads(subprocess.check_output(job, cwd=folder, env=environ))
    what = "calls to the shared copy of a staged environment during import"
    yield Row(what, figures["staged"], figures["unstaged"], "calls", 0)
    what = "staging an unchanged environment again, against the first time"
    yield Row(what, figures["again"], figures["first"], "s", 0.1)


if __name__ == "__main__":
    if sys.argv[1:] == ["inside"]:
        print(json.dumps(inside_the_job()))
    else:
        main(measure)
