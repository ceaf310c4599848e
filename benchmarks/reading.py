"""Reading metrics: a long run against a shorter one, in the supervisor and in `ezpz plot`."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from report import KIB_IN_MB, Row, main

PRINTS = """
import sys
for step in range(int(sys.argv[1])):
    print(f"iter {step}: loss {1 / (step + 1):.6e}, time {step % 97}.20ms")
"""
WRITES = """
import sys
with open("metrics.csv", "w") as table:
    print("step,loss", file=table)
    for step in range(int(sys.argv[1])):
        print(f"{step},{1 / (step + 1)}", file=table)
"""
LONG, SHORT = 1_000_000, 100_000


def cost(folder: str, *args: str) -> tuple[float, float]:
    """Return the CPU seconds of an ezpz command with its ranks, and its largest process in MB."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "ezpz", *args], cwd=folder, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert not status, args
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / KIB_IN_MB


def launch_and_plot(program: str, steps: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        costs = cost(folder, "launch", "-n", "1", "-c", program, str(steps)), cost(folder, "plot")
        (record,) = Path(folder).glob("outputs/runs/*/metrics-0.json")
        assert json.loads(record.read_text())["step"] == steps - 1
    return costs[0][0] + costs[1][0], costs[0][1]


def measure() -> Iterator[Row]:
    for how, program in ("printed", PRINTS), ("in a CSV file", WRITES):
        long, short = (launch_and_plot(program, steps) for steps in (LONG, SHORT))
        what = f"a million steps {how}, against 100,000"
        yield Row(f"CPU to launch and plot {what}", long[0], short[0], "s", 10)
        yield Row(f"the supervisor's memory for {what}", long[1], short[1], "MB", 10)


if __name__ == "__main__":
    main(measure)
