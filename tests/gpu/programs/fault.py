"""A plain PyTorch loop in which rank 1 does something wrong. Usage: fault.py NAME [TIMEOUT]"""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

CULPRIT, FAULTY_STEP = 1, 3
fault = sys.argv[1]
timeout = timedelta(seconds=float(sys.argv[2]) if sys.argv[2:] else 600)
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def load_batch():
    time.sleep(3600)


def bad_index():
    return torch.zeros(4, device=device)[torch.tensor([7], device=device)]


def misbehave(loss):
    if fault in ("absent", "subgroup", "send-recv"):
        load_batch()
    elif fault == "other-collective":
        dist.all_gather_into_tensor(loss.new_empty(size * len(loss)), loss)
    elif fault == "other-size":
        dist.all_reduce(loss.new_ones(2**20))
    elif fault == "smaller-size":
        dist.all_reduce(loss[:8])
    elif fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "out-of-memory":
        torch.empty(2**42, device=device)
    elif fault == "assert":
        bad_index().item()
    elif fault == "assert-in-watchdog":
        torch.cuda._sleep(2**31)  # so that the collective is queued before the assertion fails
        torch.zeros(4, device=device)[loss[:1].long() + 7]
        dist.all_reduce(loss)
        load_batch()
    elif fault == "finally":
        raise ValueError("the batch has no labels")
    elif fault == "exit":
        sys.exit(3)
    else:
        communicate(loss)


def communicate(loss):
    if fault == "send-recv":  # a pipeline, from rank 0 upwards
        if rank > 0:
            dist.recv(loss, rank - 1)
        if rank < size - 1:
            dist.send(loss, rank + 1)
    if pair:
        dist.all_reduce(loss, group=pair)
    dist.all_reduce(loss)


def train():
    for step in range(FAULTY_STEP + 3):
        loss = torch.ones(1024, device=device)
        if step == FAULTY_STEP:
            # Only now, because NCCL's set-up may take longer than a test wants to wait.
            for group in filter(None, (dist.group.WORLD, pair)):
                dist.distributed_c10d._set_pg_timeout(timeout, group)
            print("faulty step", flush=True)
        if step == FAULTY_STEP and rank == CULPRIT:
            misbehave(loss)
        else:
            communicate(loss)
        total = loss.sum().item()
        print("step", step, total, flush=True)


device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.cuda.set_device(device)
dist.init_process_group("nccl")
pair = dist.new_subgroups(2)[0] if fault == "subgroup" else None
# CUDA loads a kernel at its first use, and waits for the running ones to do so.
torch.cuda._sleep(1)
torch.zeros(4, device=device)[torch.ones(1, device=device).long() + 1]
if fault in ("finally", "exit"):
    try:
        train()
    finally:
        dist.destroy_process_group()
else:
    train()
    dist.destroy_process_group()
