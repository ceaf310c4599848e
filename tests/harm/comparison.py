"""Running one program of `unusual/` under a bare srun and under ezpz, and comparing the two."""

import itertools
import os
import re
import shlex
import sys
import time
from pathlib import Path
from typing import NamedTuple

from harm.scenario import MESSAGE, Outcome
from support import lab

INTERPRETERS = {".py": "python", ".sh": "bash"}
PROGRAMS = {
    f"unusual/{path.stem}": path
    for path in sorted(Path(__file__).with_name("unusual").iterdir())
    if path.suffix in INTERPRETERS
}
# The labels are ours, so an srun that the program starts must not inherit them.
AS_TORCHRUN = (
    "export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS LOCAL_RANK=$SLURM_LOCALID"
    " LOCAL_WORLD_SIZE=1 MASTER_ADDR=node001 MASTER_PORT=29500;"
    ' unset SLURM_LABELIO; exec "$@"'
)
BARE = shlex.join(["srun", "--label", "sh", "-c", AS_TORCHRUN, "sh"])
EZPZ = "python -m ezpz launch --quiet --label --"
# The jobs that a program has queued, and the children that it has left, also get to finish.
LAB_SCRIPT = """
    is_busy() {
      [[ $(squeue -h) || $(find /proc/[0-9]*/cwd -maxdepth 0 -lname "$PWD/files*" 2>/dev/null) ]]
    }
    sbatch -Q -N2 --ntasks-per-node=1 -o stdout -e stderr job.sh
    while is_busy && ((SECONDS < 240)); do sleep 0.5; done
    ! is_busy || echo 'a job or a process does not end'
"""
LABEL = re.compile(r"^\[?(\d+)[]:] ")
CLAIM_OF_FAILURE = re.compile(r"ezpz: (first failure|stopped by|error)")


class Program(NamedTuple):
    name: str
    bare: bool = False  # both runs are without ezpz, as a control

    def __str__(self):
        return f"{self.name} bare" if self.bare else self.name


def run_once(folder, path, launcher):
    """Run two ranks on two nodes, in `folder/files`. Return what went wrong in the lab."""
    (folder / "files").mkdir(parents=True)
    command = f"{launcher} {INTERPRETERS[path.suffix]} {shlex.quote(str(path))}"
    (folder / "job.sh").write_text(f"#!/bin/bash\ncd files\n{command}\necho $? >../status\n")
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONUNBUFFERED": None,
        "EZPZ_RUNS_DIR": folder / "runs",
    }
    done = lab(LAB_SCRIPT, folder, env=env, timeout=300, check=False)
    failed = [f"the lab failed: {done.stderr[-200:]}"] if done.returncode else []
    return [f"{folder.name}: {problem}" for problem in failed + done.stdout.splitlines()]


def read_lines(path):
    if not path.exists():
        return []
    return path.read_bytes().decode(errors="backslashreplace").splitlines(keepends=True)


def read_results(folder):
    """Return the lines of all that must be the same, by name. The launcher's messages are left out."""
    results = {"the status": read_lines(folder / "status")}
    for stream in ("stdout", "stderr"):
        for line in read_lines(folder / stream):
            if LABEL.sub("", line, count=1) == "\n":  # srun labels an empty line, and ezpz does not
                results.setdefault(f"the empty lines of {stream}", []).append("\n")
            elif label := LABEL.match(line):
                results.setdefault(f"{stream} of rank {label[1]}", []).append(line[label.end() :])
            elif stream == "stdout" or not MESSAGE.match(line) or CLAIM_OF_FAILURE.match(line):
                results.setdefault(f"{stream} of the launch", []).append(line)
    for path in sorted((folder / "files").rglob("*")):
        results[str(path.relative_to(folder))] = read_lines(path) if path.is_file() else []
    return results


def differences(bare_folder, other_folder):
    bare, other = read_results(bare_folder), read_results(other_folder)
    if bare["the status"] != ["0\n"]:
        yield "the program is not healthy: its bare run fails"
    for name in {**bare, **other}:
        if name not in other:
            yield f"{name} is missing"
        elif name not in bare:
            yield f"{name} is new: {''.join(other[name])!r:.200}"
        elif bare[name] != other[name]:
            pairs = itertools.zip_longest(bare[name], other[name], fillvalue="")
            want, got = next(pair for pair in pairs if pair[0] != pair[1])
            yield f"{name} has {got!r:.120} for {want!r:.120}"


def run_program(folder, program):
    began, path = time.monotonic(), PROGRAMS[program.name]
    bare, other = folder / "bare", folder / ("control" if program.bare else "ezpz")
    problems = run_once(bare, path, BARE) + run_once(other, path, BARE if program.bare else EZPZ)
    return Outcome([*problems, *differences(bare, other)], time.monotonic() - began)
