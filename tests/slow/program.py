"""A job that never imports ezpz, with one way to be slow, or none. Its argument is JSON.

Most of a step's work is a sleep, so that many ranks fit on two cores. Each rank times its own
delays, and writes the share of the time that they took to truth-RANK.
"""

import contextlib
import gc
import json
import os
import random
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

CASE = json.loads(sys.argv[1])
KIND, STEP, STRENGTH, SECONDS = CASE["kind"], CASE["step"], CASE["strength"], CASE["seconds"]
RANK = int(os.environ["RANK"])
IS_CHOSEN = RANK in CASE["ranks"]
# So much more makes a step lose the share STRENGTH of its time.
DELAY = STEP * STRENGTH / (1 - STRENGTH) if KIND not in ("leak", "gpu-loader") else 0
BATCH, BACKWARD = 2, CASE["backward"]
chance = random.Random(CASE["seed"] + RANK)
kept = []


def decode(seconds):
    time.sleep(seconds)  # the slow line


def augment(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline: sum(range(20_000))  # the busy line  # fmt: skip # noqa: E701


class Images(torch.utils.data.Dataset):
    def __init__(self, length, seconds):
        self.length, self.seconds = length, seconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if self.seconds:
            time.sleep(self.seconds)  # the loader's line
        return torch.full((16,), index % 7 / 7)


def make_loader():
    workers, seconds = CASE["workers"], 0
    if KIND in ("slow-loader", "stalls", "gpu-slow-loader") and IS_CHOSEN:
        # Workers load side by side, and while the rank computes.
        seconds = (STEP + DELAY) * workers if workers else DELAY
    elif KIND == "gpu-loader":  # in the time that the GPU needs for the batch before
        seconds = STRENGTH * STEP
    elif workers:
        seconds = 0.4 * STEP * workers
    images = Images(100_000, seconds / BATCH)
    start = "fork" if workers else None  # Python's default until 3.14
    return torch.utils.data.DataLoader(
        images, BATCH, num_workers=workers, multiprocessing_context=start
    )


class SlowGradient(torch.nn.Module):
    """Spreads the backward pass, and so DDP's collectives, over a part of the step."""

    def forward(self, batch):
        if batch.requires_grad:
            batch.register_hook(lambda _: time.sleep(STEP * BACKWARD / 3))
        return batch


def compute(model, batch):
    time.sleep(STEP * (1 - BACKWARD) * (chance.uniform(0.4, 1.6) if KIND == "uneven" else 1))
    return model(batch).square().mean()


def save_checkpoint(model):
    torch.save(model.state_dict(), "checkpoint.pt")
    time.sleep(DELAY * CASE["every"])


def run_validation(model):
    batches = 8
    with torch.no_grad():
        for batch in torch.utils.data.DataLoader(Images(batches * BATCH, 0.01), BATCH):
            model(batch)
            time.sleep(DELAY * CASE["every"] / batches)


def misbehave(step, model, began):
    """Returns the seconds that this lost."""
    before, is_due = time.monotonic(), step % CASE["every"] == CASE["every"] - 1
    if KIND in ("slow-rank", "slow-teammate", "slow-stage", "gpu-slow-rank") and IS_CHOSEN:
        decode(DELAY)
    elif KIND == "busy-rank" and IS_CHOSEN:
        augment(DELAY)
    elif KIND == "checkpoint" and is_due:
        if RANK == 0:
            save_checkpoint(model.module)
        dist.barrier()
    elif KIND == "evaluation" and is_due and IS_CHOSEN:
        run_validation(model.module)
    elif (KIND == "leak" and IS_CHOSEN) or (KIND == "cache" and before - began < SECONDS / 3):
        mib = (STRENGTH if KIND == "leak" else 600) * (before - began) / 60
        more = max(int(mib * 2**18) - sum(map(len, kept)), 0)
        kept.append(torch.ones(more))  # the leaking line
    return time.monotonic() - before


def train():
    if KIND == "slow-start" and IS_CHOSEN:
        decode(SECONDS / 2)
    layers = [torch.nn.Linear(16, 64), torch.nn.Linear(64, 64), torch.nn.Linear(64, 1)]
    layers = [each for layer in layers for each in (layer, SlowGradient())]
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), bucket_cap_mb=CASE["bucket"]
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    steps = round(SECONDS / (STEP + DELAY))
    began, lost = time.monotonic(), 0.0
    fetching = began
    for step, batch in zip(range(steps), make_loader(), strict=False):
        if not step:
            began = time.monotonic()
        elif KIND in ("slow-loader", "stalls"):
            lost += time.monotonic() - fetching
        lost += misbehave(step, model, began)
        is_partial = (step + 1) % CASE["accumulation"]
        with model.no_sync() if is_partial else contextlib.nullcontext():
            loss = compute(model, batch)
            loss.backward()
        if not is_partial:
            optimizer.step()
            optimizer.zero_grad()
        if RANK == 0 and step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")
        fetching = time.monotonic()
    return lost / (time.monotonic() - began)


def steps_of(work):
    began, lost = time.monotonic(), 0.0
    for step in range(round(SECONDS / (STEP + DELAY))):
        lost += misbehave(step, None, began)
        work(step)
    return lost / (time.monotonic() - began)


def train_in_teams():
    """In the first team the ranks take turns to be late. The teams may meet now and then."""
    team = [dist.new_group([0, 1]), dist.new_group([2, 3])][RANK // 2]
    across = [dist.new_group([0, 2]), dist.new_group([1, 3])][RANK % 2]

    def work(step):
        is_light = KIND == "teams" and RANK < 2 and step % 2 == RANK
        time.sleep(STEP / 10 if is_light else STEP)
        dist.all_reduce(torch.ones(4), group=team)
        if KIND == "slow-teammate":  # a mesh, whose world is never used
            dist.all_reduce(torch.ones(4), group=across)
        elif CASE["seed"] % 2 and step % CASE["every"] == 0:
            dist.all_reduce(torch.ones(1))

    return steps_of(work)


def train_a_pipeline():
    """Each rank is a stage. Its micro-batches go forwards, and then backwards."""
    world, parts, tensor = dist.get_world_size(), 4, torch.ones(4)

    def work(_):
        for way in (1, -1):
            for _ in range(parts):
                if 0 <= RANK - way < world:
                    dist.irecv(tensor, RANK - way).wait()
                time.sleep(STEP / 2 / (parts + world - 1))
                if 0 <= RANK + way < world:
                    dist.batch_isend_irecv([dist.P2POp(dist.isend, tensor, RANK + way)])[0].wait()
        if CASE["seed"] % 2:
            dist.all_reduce(tensor / 2)  # the gradient's norm

    dist.barrier()
    return steps_of(work)


def train_on_a_simulated_gpu():
    from gpu_queue import Gpu

    kernels = 5
    gpu, began = Gpu(depth=kernels + 1), time.monotonic()
    for step, _ in zip(range(round(SECONDS / (STEP + DELAY))), make_loader(), strict=False):
        if not step:
            began, gpu.idle = time.monotonic(), 0
        misbehave(step, None, began)
        for kernel in range(kernels):
            gpu.launch(STEP / kernels)
            if kernel >= 2 and (step + 1) % CASE["accumulation"] == 0:
                gpu.all_reduce()
        if KIND in ("gpu-slow-rank", "gpu-slow-loader") or (KIND == "gpu-item" and RANK == 0):
            gpu.synchronize()  # loss.item()
    gpu.synchronize()
    return gpu.idle / (time.monotonic() - began)


LOOPS = dict.fromkeys(("teams", "slow-teammate"), train_in_teams)
LOOPS |= dict.fromkeys(("pipeline", "slow-stage"), train_a_pipeline)

if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    loop = train_on_a_simulated_gpu if KIND.startswith("gpu-") else LOOPS.get(KIND, train)
    Path(f"truth-{RANK}").write_text(str(loop()))
    gc.collect()  # a DDP model that outlives its group can deadlock as torch frees it
    dist.barrier()
    dist.destroy_process_group()
