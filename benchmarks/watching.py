"""What measuring a job costs: the CPU time of the agent and the probe, and the record's size."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from report import KIB_IN_MB, Row, main

from ezpz.diagnosis.evidence import Evidence
from ezpz.plan.options import Options
from ezpz.plan.planning import make_plan
from ezpz.supervisor.session import Session
from ezpz.supervisor.usage import UsageKeeper

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.append(str(TESTS))

from slow.simulated import wide_job  # noqa: E402

SECONDS, NODES, PER_NODE, DAY = 30, 1000, 8, 86400
# A transformer under DDP, with two loader workers. Each rank reads the kernel's count of CPU time
# for its agent's threads, and for the probe's in itself and in its first worker.
PROGRAM = f"""
import glob, os, time, torch, torch.distributed as dist

def threads(pid):
    return sorted(glob.glob(f"/proc/{{pid}}/task/*"), key=lambda path: int(path.split("/")[-1]))

def cpu(paths):
    return sum(int(open(f"{{path}}/schedstat").read().split()[0]) for path in paths) / 1e9

dist.init_process_group("gloo")
layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.TransformerEncoder(layer, 4))
optimizer = torch.optim.AdamW(model.parameters())
data = torch.randn(1, 32, 128).expand(10**6, -1, -1)
batches = iter(torch.utils.data.DataLoader(data, 8, num_workers=2))

def train(seconds):
    end, done = time.monotonic() + seconds, torch.zeros(1)
    while not done:
        optimizer.zero_grad()
        model(next(batches)).square().mean().backward()
        optimizer.step()
        dist.all_reduce(done.fill_(time.monotonic() > end))

train(5)
probed = [os.getpid(), batches._workers[0].pid]  # the other worker gets no thread of ezpz's
ours = [threads(pid)[1] for pid in probed], threads(os.getppid())
before, began = list(map(cpu, ours)), time.monotonic()
train({SECONDS})
shares = [(cpu(paths) - then) / (time.monotonic() - began) for paths, then in zip(ours, before)]
status = open(f"/proc/{{os.getppid()}}/status").read()
print("shares", *shares, status.partition("VmRSS:")[2].split()[0])
dist.destroy_process_group()
"""


def cpu_time() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        launch = [
            "salloc",
            "-Q",
            "-N2",
            "ezpz",
            "launch",
            "-ppn",
            "1",
            "--quiet",
            "python",
            "train.py",
        ]
        printed = subprocess.check_output(
            [TESTS / "lab/slurm-lab", *launch],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            text=True,
        )
    ranks = [list(map(float, line.split())) for line in re.findall(r"shares (.*)", printed)]
    probe, agent, memory = max(ranks, key=lambda rank: rank[0] + rank[1])
    what = "CPU time of watching one rank, agent and probe together"
    yield Row(what, 100 * (probe + agent), None, "% of a core", 0.5, "<")
    yield Row("of that, the probe", 100 * probe, None, "% of a core", None)
    yield Row("memory (RSS) of that agent", memory / KIB_IN_MB, None, "MB", 15)


def record_size() -> Iterator[Row]:
    """The supervisor's own code keeps and writes what the agents would send at four times."""
    hosts = [f"x4000c{number // 100}s{number % 100}b0n0" for number in range(NODES)]
    largest = 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EZPZ_RUNS_DIR"] = folder
        options = Options(["true"], [], {}, launcher="local")
        plan = make_plan(options)
        session = Session(plan)
        del os.environ["EZPZ_RUNS_DIR"]
        keeper = UsageKeeper(session, plan, Evidence(hosts, [PER_NODE] * NODES))
        for seconds in (60, 3600, DAY // 4, DAY):
            for usage in wide_job(NODES, PER_NODE, seconds):
                keeper.add(usage)
            keeper.finish()
            while not (written := list(Path(folder).glob("*/usage.json"))):
                time.sleep(0.1)
            largest = max(largest, written[0].stat().st_size)
            written[0].unlink()
        session.close()
    what = f"the record of {NODES:,} simulated nodes x {PER_NODE} ranks over a simulated day"
    yield Row(what, largest / 1e6, None, "MB", 20, "<")


def measure() -> Iterator[Row]:
    yield from cpu_time()
    yield from record_size()


if __name__ == "__main__":
    main(measure)
