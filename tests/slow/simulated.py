"""Made-up samples and records, for jobs that are longer, wider or on other hardware than the lab."""

import itertools
import json
import os
import random
import time

from ezpz.agent.meter.activity import Profile
from ezpz.diagnosis.slow import record
from ezpz.diagnosis.slow.record import About, RankRow, UsageRecord
from ezpz.protocol.messages import Gpu, Usage

TORCH = "/v/site-packages/torch"
BACKWARD = f"train.py\t9\tmain\n{TORCH}/autograd/graph.py\t1\t_engine_run_backward"
FOR_WORKERS = f"train.py\t3\tmain\n{TORCH}/utils/data/dataloader.py\t1\t_try_get_data"
SAVING = f"train.py\t12\tmain\n{TORCH}/serialization.py\t1\t_save"
FUNCTIONAL = f"train.py\t5\tforward\n{TORCH}/distributed/_functional_collectives.py\t1\twait_tensor"
FORWARD, DECODE = "train.py\t5\tforward", "train.py\t4\tmain\ndata.py\t30\tdecode"
# What the probe would see in a phase: the stack, the thread's state, and the marks.
PHASES = {
    "compute": (FORWARD, "R", ""),
    "decode": (DECODE, "R", ""),
    "data": (FOR_WORKERS, "S", ""),
    "save": (SAVING, "R", ""),
    "wait": (BACKWARD, "S", "f"),
    "dtensor": (f"{FUNCTIONAL}\n{TORCH}/_ops.py\t1\t__call__", "S", "f"),
    "wait-in-world": (BACKWARD, "S", "fA"),  # of a rank with subgroups
    "wait-in-team": (BACKWARD, "S", "fB"),
    "data-ahead": (FOR_WORKERS, "S", "f"),  # on a GPU
    "level-item": ("train.py\t10\tmain", "R", ""),
    "run-ahead": (FORWARD, "R", "f"),  # on a GPU
    "item": ("train.py\t10\tmain", "R", "f"),
}


def profile_of(step, seconds=60, device="cpu", seed=0, groups=()):
    """Samples a rank whose step N is the (phase, seconds) pairs of `step(N)`, and a collective."""
    profile, chance = Profile(""), random.Random(seed)
    now, last, due, stacks, samples = 0, 0, 0.1, {}, []
    for number in itertools.count():
        for phase, length in step(number):
            stack, state, marks = PHASES.get(phase, (phase, "R", ""))
            now, is_new = now + length, phase == "data"
            while due < now:
                index = stacks.setdefault(stack, len(stacks))
                samples.append(f"{due - last} {index} {state} {number + 1} {marks}{'b' * is_new}")
                last, due, is_new = due, due + chance.uniform(0.05, 0.15), False
        if len(samples) >= 20:
            profile.add_samples(list(stacks), ",".join(samples), device, groups)
            stacks, samples = {}, []
        if now > seconds:
            return profile


def usage_of(rank, step, seconds=60, device="cpu", groups=(), **fields):
    steps = profile_of(step, seconds, device, rank, groups).steps()
    return Usage(rank, seconds, on_gpu=device == "gpu", steps=steps, **fields)


def record_of(usages, per_node=2, heard=0, **about):
    hosts = [f"node{node + 1:03}" for node in range(-(-len(usages) // per_node))]
    about = About(
        **{"attempt": 0, "began": 0, "in_job": True} | about,
        hosts=hosts,
        counts=[per_node] * len(hosts),
    )
    return UsageRecord(
        about, (RankRow(hosts[each.rank // per_node], heard, each) for each in usages)
    )


def wide_job(nodes, per_node, seconds, slow_rank=-1):
    """Every rank of a large model's job on GPUs. Each has figures of its own."""
    chance = random.Random(0)
    model = "/v/site-packages/transformers/models/llama/modeling_llama.py"

    def step(delay):
        lines = [(f"{model}\t{chance.randrange(300)}\tforward", 0.1) for _ in range(5)]
        return [("data", 0.02), *lines, (delay, 0.35), ("wait", 0.15)]

    usual = usage_of(0, lambda _: step("wait"), seconds, "gpu")
    slow = usage_of(0, lambda _: step("decode"), seconds, "gpu") if slow_rank >= 0 else usual

    def near(number):
        return round(number * chance.uniform(0.97, 1.03), 1)

    for rank in range(nodes * per_node):
        steps = (slow if rank == slow_rank else usual).steps
        steps = steps._replace(
            spent=tuple(map(near, steps.spent)),
            regular=tuple(map(near, steps.regular)),
            groups=tuple((label, near(waited)) for label, waited in steps.groups),
            spots=tuple(spot._replace(regular=near(spot.regular)) for spot in steps.spots),
        )
        beside = range(0) if rank % per_node else range(rank, rank + per_node)
        uses = (near(55 if each == slow_rank else 90) for each in beside)
        readings = seconds // 10
        gpus = (
            Gpu(int(use), 61_000, readings, int(use * readings), 63_000, 81_559) for use in uses
        )
        yield usual._replace(
            rank=rank,
            cpu=near(2 * seconds),
            cores=near(200) / 100,
            memory=int(near(9000)),
            peak=int(near(9900)),
            limit=480 << 10,
            is_jobs_limit=True,
            entered=40 * seconds,
            pace=near(40),
            recent=tuple(round(each / sum(steps.spent), 2) for each in steps.spent),
            steps=steps,
            gpus=tuple(gpus),
        )


def write_run(folder, usage):
    """A run folder with this record, whose supervisor is this process."""
    folder.mkdir(parents=True)
    about = {
        "format": 1,
        "command": "python train.py --model 70b",
        "directory": str(folder),
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(usage.about.began)),
        "machine": "",
        "scheduler": "none",
        "job": "",
        "launcher": "srun",
        "launcher_line": "",
        "ranks": usage.world_size,
        "hosts": usage.about.hosts,
        "versions": {},
        "supervisor": {"host": os.uname().nodename, "pid": os.getpid()},
    }
    (folder / "run.json").write_text(json.dumps(about))
    (folder / "requests").touch()
    text = record.to_text(usage.about, map(record.encode_row, usage.rows.values()))
    (folder / "usage.json").write_text(text)
    return folder
