"""A DDP job that never imports ezpz, with one way to be slow, or none. Its argument is JSON.

Most of a step's work is a sleep, so that many ranks fit on two cores. Each rank times its own
delays, and writes the share of the time that they took to truth-RANK.
"""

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
DELAY = STEP * STRENGTH / (1 - STRENGTH) if KIND != "leak" else 0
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
    if KIND == "slow-loader" and IS_CHOSEN:
        # Workers load side by side, and while the rank computes.
        seconds = (STEP + DELAY) * workers if workers else DELAY
    elif workers:
        seconds = 0.4 * STEP * workers
    images = Images(100_000, seconds / BATCH)
    return torch.utils.data.DataLoader(images, BATCH, num_workers=workers)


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
    if KIND == "slow-rank" and IS_CHOSEN:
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
        kept.append(torch.ones(max(int(mib * 2**18) - sum(map(len, kept)), 0)))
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
        elif KIND == "slow-loader":
            lost += time.monotonic() - fetching
        lost += misbehave(step, model, began)
        loss = compute(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if RANK == 0 and step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")
        fetching = time.monotonic()
    Path(f"truth-{RANK}").write_text(str(lost / (time.monotonic() - began)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    train()
    gc.collect()  # a DDP model that outlives its group can deadlock as torch frees it
    dist.barrier()
    dist.destroy_process_group()
