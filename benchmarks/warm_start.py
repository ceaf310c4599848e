"""Ranks that a resident agent starts, in the lab: a restart, and a sweep of short trials."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from report import Row, interleaved, main

from launch import LAB, shell

ROUNDS = int(os.environ.get("ROUNDS", "3"))
TRIALS, SLOTS = 32, 8
# torchrun keeps its store across restarts, so each attempt needs keys of its own.
FAILS_ONCE = """
import os, sys, time, torch, torch.distributed as dist
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
store, rank, size = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=size)
dist.all_reduce(torch.ones(1))
if attempt == "0":
    if rank == 1:
        os.write(1, f"failed {time.time()}\\n".encode())
        raise ValueError("loss is nan")
    time.sleep(float(sys.argv[1]))
    dist.all_reduce(torch.ones(1))
os.write(1, f"reduced {time.time()}\\n".encode())
dist.destroy_process_group()
"""
TRIAL = """
import sys, torch
model, batch = torch.nn.Linear(32, 1), torch.randn(64, 32)
for _ in range(20):
    model.zero_grad()
    model(batch).square().mean().backward()
    model.weight.data -= float(sys.argv[1]) * model.weight.grad
"""
# The least that any fork server costs: it imports torch, and each of its forks ends as Python does.
BARE_FORKS = f"""
import gc, os, sys, torch
gc.freeze()
rates = [n / 1000 for n in range(int(os.environ["SLURM_PROCID"]), {TRIALS}, 2)]
for number in range(len(rates) + {SLOTS // 2}):
    if number >= {SLOTS // 2}:
        assert not os.wait()[1]
    if number < len(rates) and not os.fork():
        sys.argv[1:] = [str(rates[number])]
        exec(open("trial.py").read())
        sys.exit()
os._exit(0)
"""


def restart_seconds(command: str) -> float:
    text = shell(command)
    (failed,) = re.findall(r"failed ([\d.]+)", text)
    return max(map(float, re.findall(r"reduced ([\d.]+)", text))) - float(failed)


def restart() -> Iterator[Row]:
    Path("fails.py").write_text(FAILS_ONCE)
    ours = "ezpz launch -nh 1 -ppn 4 --preload --retries 1 python fails.py"
    theirs = "srun -N1 -n1 torchrun --standalone --nproc-per-node 4 --max-restarts 1 fails.py"
    for others, pause, target in (("in an all-reduce", 0, 0.25), ("busy", 600, None)):
        seconds = interleaved(
            ROUNDS,
            ours=lambda pause=pause: restart_seconds(f"{ours} {pause}"),
            theirs=lambda pause=pause: restart_seconds(f"{theirs} {pause}"),
        )
        what = (
            "from a rank's failure to the next attempt's first all-reduce, 4 ranks with"
            f" `--preload`, the others {others}, against torchrun's `--max-restarts`"
        )
        yield Row(what, seconds["ours"], seconds["theirs"], "s", target)


def elapsed(command: str) -> float:
    began = time.perf_counter()
    shell(command)
    return time.perf_counter() - began


def sweep() -> Iterator[Row]:
    Path("trial.py").write_text(TRIAL)
    Path("trials.txt").write_text("".join(f"python trial.py {n / 1000}\n" for n in range(TRIALS)))
    Path("forks.py").write_text(BARE_FORKS)
    # xargs keeps the slots full. A step that has to wait for one backs off for seconds.
    loop = f"xargs -L1 -P{SLOTS} srun --exact -N1 -n1 <trials.txt"
    seconds = interleaved(
        ROUNDS,
        ours=lambda: elapsed("rm -rf outputs; ezpz sweep --preload trials.txt"),
        theirs=lambda: elapsed(loop),
        forks=lambda: elapsed("srun -N2 -n2 python forks.py"),
    )
    what = (
        f"{TRIALS} short torch trials on 2 x 4 slots with `--preload`,"
        " against a loop of `srun --exact`"
    )
    yield Row(what, seconds["ours"], seconds["theirs"], "s", 0.2)
    what = "those trials as bare forks of one Python on each node, with no ezpz, against that loop"
    yield Row(what, seconds["forks"], seconds["theirs"], "s", None)
    for flags in ("--preload", ""):
        before = last_step()
        shell(f"rm -rf outputs; ezpz sweep {flags} trials.txt")
        what = f"job steps for those trials {'with' if flags else 'without'} `--preload`"
        yield Row(f"{what}, against one each", last_step() - before - 1, TRIALS, "", 3 / TRIALS)


def last_step() -> int:
    return int(shell("srun -N1 -n1 printenv SLURM_STEP_ID"))


PARTS = {"restart": restart, "sweep": sweep}


def in_lab(part: str) -> Iterator[Row]:
    job = ["salloc", "-Q", "-N2", "--ntasks-per-node=4", sys.executable, __file__, part]
    env = os.environ | {"LAB_NODES": "2", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        text = subprocess.check_output([LAB, *job], cwd=folder, env=env, stdin=subprocess.DEVNULL)
    yield from (Row(*json.loads(line)) for line in text.splitlines())


def measure() -> Iterator[Row]:
    for part in sys.argv[1:] or PARTS:
        yield from in_lab(part)


if __name__ == "__main__":
    if "SLURM_JOB_ID" in os.environ:
        for row in PARTS[sys.argv[1]]():
            print(json.dumps(row))
    else:
        main(measure)
