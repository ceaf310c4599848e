"""Running one job in a lab of its own, and what its findings must and must not say."""

import json
import re
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple

from ezpz.diagnosis.slow.findings import find
from ezpz.store.launch import Launch
from slow import gpu_queue
from support import lab

PROGRAM = Path(__file__).with_name("program.py")
# What marks the line that a kind's finding must name.
LINES = {
    "slow-rank": "slow line",
    "busy-rank": "busy line",
    "slow-loader": "loader's line",
    "stalls": "loader's line",
    "slow-teammate": "slow line",
    "slow-stage": "slow line",
    "gpu-slow-rank": "slow line",
    "gpu-slow-loader": "loader's line",
}
FAULTY = (*LINES, "leak")
HEALTHY = ("plain", "uneven", "checkpoint", "evaluation", "slow-start", "cache")
HEALTHY += ("accumulation", "pipeline", "teams", "gpu-item", "gpu-loader")
MUST_BE_NAMED = 0.2  # of the time
JOB_MEMORY = 2000  # MiB on each node, for half an hour


class Case(NamedTuple):
    kind: str
    strength: float = 0  # the share of the time that is lost; for a leak, MiB a minute
    ranks: tuple[int, ...] = ()  # that have the fault, or evaluate
    step: float = 0.1
    seconds: float = 20
    world: int = 4
    workers: int = 0
    every: int = 20  # steps between checkpoints or evaluations
    bucket: float = 25  # DDP's, in MiB; a small one makes several collectives in a step
    backward: float = 0  # its share of a step
    launcher: str = "srun"
    preload: bool = True
    seed: int = 0
    accumulation: int = 1  # steps for each all-reduce of the gradients

    def __str__(self):
        ranks = f" on ranks {list(self.ranks)}" if self.ranks else ""
        how = f"{self.world} ranks, {self.workers} workers, {self.launcher}"
        return f"{self.kind} {self.strength:g}{ranks} ({self.step:g} s a step, {how})"


class Outcome(NamedTuple):
    wrong: list[str]  # what was said and is not so
    missed: list[str]
    must_be_named: bool
    said: list[str]
    lost: float
    seconds: float

    @property
    def problems(self):
        return self.wrong + self.missed

    def __str__(self):
        truth = f"lost {self.lost:.0%}, " if self.lost else ""
        said = "".join(f"\n      {line}" for line in self.said)
        return f"{'FAILED' if self.problems else 'right'}, {truth}{self.seconds:.0f} s{said}"


def true_place(kind):
    lines, marks = PROGRAM.read_text().splitlines(), LINES | {"leak": "leaking line"}
    (number,) = (n for n, line in enumerate(lines, 1) if f"# the {marks[kind]}" in line)
    return f"train.py:{number} in "


def is_true(finding, case):
    """A finding that leaves out the line or some of the ranks says too little, but nothing false."""
    if case.kind not in FAULTY or not set(finding.ranks) <= set(case.ranks):
        return False
    # On a busy machine a leak's allocations do hold up the others.
    kinds = ("slow", "memory") if case.kind == "leak" else ("slow",)
    is_placed = not finding.place or true_place(case.kind) in finding.place
    return finding.kind in kinds and is_placed


def judge(folder, case, printed, seconds):
    (run,) = folder.glob("outputs/runs/*")
    found = find(Launch(run).usage())
    said = [finding.line() for finding in found]
    wrong = [f"untrue: {each.line()}" for each in found if not is_true(each, case)]
    wrong += [f"not in the job's last lines: {line}" for line in said if line not in printed]
    if case.kind != "leak" and "memory may run out" in printed:
        wrong.append("it was warned of its memory")
    lost = 0
    if case.kind in LINES:
        lost = min(float((folder / f"truth-{rank}").read_text()) for rank in case.ranks)
    must_be_named = case.kind == "leak" or lost >= MUST_BE_NAMED
    whole = [each for each in found if (each.place if lost else each.kind == "memory")]
    is_named = {rank for each in whole for rank in each.ranks} == set(case.ranks)
    missed = ["it was not named"] if must_be_named and not is_named else []
    return Outcome(wrong, missed, must_be_named, said, lost, seconds)


def run_job(folder, case):
    began = time.monotonic()
    shutil.copy(PROGRAM, folder / "train.py")
    nodes = 1 if case.launcher == "local" else 2
    flags = ["--launcher", case.launcher, "-n", str(case.world)]
    flags += ["--preload=torch,torch._dynamo"] if case.preload else []
    command = [sys.executable, "-m", "ezpz", "launch", *flags, "python", "train.py"]
    job = ["salloc", "-Q", f"-N{nodes}", "--exclusive", f"--mem={JOB_MEMORY}", "-t", "30"]
    script = shlex.join([*job, *command, json.dumps(case._asdict())])
    if case.kind.startswith("gpu-"):
        shutil.copy(gpu_queue.__file__, folder)
        (folder / "nvidia-smi").write_text(gpu_queue.NVIDIA_SMI)
        (folder / "nvidia-smi").chmod(0o755)
        for rank in range(case.world):  # a real tool lists its GPUs before anything uses them
            (folder / f"gpu-{rank}").write_text(f"{rank}, GPU-{rank}, 0 %, 0 MiB, 81559 MiB\n")
        script = f'PATH="$PWD:$PATH" GPU_TYPE=NVIDIA NGPU_PER_HOST={case.world} {script}'
    done = lab(script, folder, nodes, env={"OMP_NUM_THREADS": 1}, timeout=600, check=False)
    (folder / "log").write_text(done.stderr)
    seconds = time.monotonic() - began
    if done.returncode:
        return Outcome([f"status {done.returncode}"], [], case.kind in FAULTY, [], 0, seconds)
    return judge(folder, case, re.sub(r"(?m)^ezpz: ", "", done.stderr), seconds)
