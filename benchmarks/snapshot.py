"""What copying and checking the code add to `ezpz submit`, with an sbatch that answers at once."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from report import Row, interleaved, main

FILES, BYTES, ROUNDS = 2000, 10_000, 7
SCHEDULER = {"sbatch": "echo 7", "squeue": "echo 7 RUNNING", "scontrol": "exit 1"}


def seconds_to_submit(project: Path, *flags: str) -> float:
    command = [sys.executable, "-m", "ezpz", "submit", "--scheduler=slurm", "-q", "any", *flags]
    env = os.environ | {"PATH": f"{project.parent}:{os.environ['PATH']}"}
    began = time.perf_counter()
    subprocess.run(
        [*command, "python", "0/0.py"], cwd=project, env=env, check=True, capture_output=True
    )
    return time.perf_counter() - began


def seconds_to_submit_first(project: Path) -> float:
    """Time a project's first snapshot. A later one links to the files that have not changed."""
    shutil.rmtree(project / "outputs", ignore_errors=True)
    return seconds_to_submit(project)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        for number in range(FILES):
            (project / str(number % 100)).mkdir(parents=True, exist_ok=True)
            (project / f"{number % 100}/{number}.py").write_text(f"# {number}".ljust(BYTES))
        for name, line in SCHEDULER.items():
            Path(folder, name).write_text(f"#!/bin/sh\n{line}\n")
            Path(folder, name).chmod(0o755)
        git = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm Begin"
        subprocess.run(git, shell=True, cwd=project, check=True)
        seconds = interleaved(
            ROUNDS,
            first=lambda: seconds_to_submit_first(project),
            later=lambda: seconds_to_submit(project),
            live=lambda: seconds_to_submit(project, "--live"),
        )
        assert len(list(project.glob("outputs/jobs/*.code/*/[0-9]*.py"))) == FILES * 2
        for which in ("first", "later"):
            what = f"what a {which} snapshot of {FILES:,} files of 10 KB adds to `ezpz submit`"
            yield Row(what, seconds[which] - seconds["live"], None, "s", 1, "<")
    yield from measure_check()


def measure_check() -> Iterator[Row]:
    """Time a script that imports 500 modules of 200 lines, with no cached bytecode."""
    function = "def f{}(x, y=1):\n    z = [x * n for n in range(y)]\n    return sum(z)\n\n"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text("".join(f"import m{n}\n" for n in range(500)))
        for n in range(500):
            text = "import torch\n" + "".join(map(function.format, range(50)))
            Path(folder, f"m{n}.py").write_text(text)

        def seconds() -> float:
            command, began = (
                [sys.executable, "-m", "ezpz", "doctor", "train.py"],
                time.perf_counter(),
            )
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - began

        median = interleaved(ROUNDS, ours=seconds)["ours"]
        yield Row("`ezpz doctor SCRIPT` on 500 modules of 200 lines", median, None, "s", 1, "<")


if __name__ == "__main__":
    main(measure)
