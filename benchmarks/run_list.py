"""`ezpz runs` over many runs: how its time grows, and how much of a long log it reads."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from report import Row, interleaved, main

MANY, FEW, ROUNDS, LONG_LOG = 2000, 200, 5, 100 << 20
EZPZ = [sys.executable, "-m", "ezpz"]
LIST = [*EZPZ, "runs", "--sort", "loss"]
PROGRAM = """
import ezpz
history = ezpz.History(config={"lr": "RATE"})
for step in range(300):
    history.update({"step": step, "loss": 1 / (step + 1)})
"""


def make_runs(sample: Path, project: Path, number: int) -> None:
    """Copies of a real launch and its History, each with a setting of its own."""
    (launch,), (metrics,) = sample.glob("outputs/runs/*"), sample.glob("outputs/train/*")
    info = json.loads((metrics / "run_info.json").read_text())
    for index in range(number):
        folder = shutil.copytree(launch, project / f"outputs/runs/{index}")
        copy = shutil.copytree(metrics, project / f"outputs/train/{index}")
        own = {"run": str(index), "launch": str(folder), "config": {"lr": index / 1000}}
        (copy / "run_info.json").write_text(json.dumps(info | own))


def seconds_to_list(project: Path, number: int) -> float:
    began = time.perf_counter()
    done = subprocess.run(LIST, cwd=project, check=True, capture_output=True, text=True)
    assert done.stdout.count(" done ") == number
    return time.perf_counter() - began


def bytes_read_of(log: Path, project: Path) -> int:
    trace = ["strace", "-f", "-P", str(log), "-e", "trace=read,pread64", *LIST]
    done = subprocess.run(trace, cwd=project, check=True, capture_output=True, text=True)
    return sum(map(int, re.findall(r"(?m)read.* = (\d+)$", done.stderr)))


def files_opened(project: Path) -> int:
    trace = ["strace", "-f", "-e", "trace=open,openat", *EZPZ, "report", "outputs/runs/7"]
    done = subprocess.run(trace, cwd=project, check=True, capture_output=True, text=True)
    return len(re.findall(r"\bopen(?:at)?\(", done.stderr))


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        sample, many, few = (Path(folder, name) for name in ("sample", "many", "few"))
        sample.mkdir()
        (sample / "train.py").write_text(PROGRAM)
        launch = [*EZPZ, "launch", "--quiet", "--launcher", "local", "-n", "1"]
        subprocess.run([*launch, sys.executable, "train.py"], cwd=sample, check=True)
        make_runs(sample, many, MANY)
        make_runs(sample, few, FEW)
        seconds = interleaved(
            ROUNDS, many=lambda: seconds_to_list(many, MANY), few=lambda: seconds_to_list(few, FEW)
        )
        what = f"`ezpz runs --sort` over {MANY:,} runs, against {FEW}"
        yield Row(what, seconds["many"], seconds["few"], "s", 12)
        what = f"files that `ezpz report FOLDER` opens among {MANY:,} runs, against {FEW}"
        yield Row(what, files_opened(many), files_opened(few), "", 1)
        (log,) = sample.glob("outputs/train/*/metrics.jsonl")
        log.write_bytes(log.read_bytes() * (LONG_LOG // log.stat().st_size))
        read, size = bytes_read_of(log, sample), log.stat().st_size
        assert read
        yield Row("what it reads of a log, against its size", read / 1024, size / 1024, "KiB", 0.01)


if __name__ == "__main__":
    main(measure)
