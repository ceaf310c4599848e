"""A plain PyTorch loop in which rank 1 does something wrong. Usage: fault.py NAME [TIMEOUT]

In "queued" rank 3 hangs too, so that ranks 0 and 2 share a collective that cannot start.
"""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from device import join, keep_busy

CULPRIT, FAULTY_STEP = 1, 3
fault = sys.argv[1]
timeout = timedelta(seconds=float(sys.argv[2]) if sys.argv[2:] else 600)
set_timeout = getattr(dist, "set_timeout", None) or dist.distributed_c10d._set_pg_timeout
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def load_batch():
    time.sleep(3600)


def load_labels():
    time.sleep(3600)


def bad_index():
    return torch.zeros(4, device=device)[torch.tensor([7], device=device)]


def misbehave(loss):
    if fault in ("absent", "subgroup", "send-recv", "ring", "queued"):
        load_batch()
    elif fault == "after-sends":
        pass_along(loss, times=5)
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
        keep_busy(1)  # so that the collective is queued before the assertion fails
        torch.zeros(4, device=device)[loss[:1].long() + 7]
        dist.all_reduce(loss)
        load_batch()
    elif fault == "finally":
        raise ValueError("the batch has no labels")
    elif fault == "exit":
        sys.exit(3)
    else:
        communicate(loss)


def pass_along(loss, times):
    """A pipeline, from rank 0 upwards."""
    for _ in range(times):
        if rank > 0:
            dist.recv(loss, rank - 1)
        if rank < size - 1:
            dist.send(loss, rank + 1)


def pass_round(loss):
    send = dist.P2POp(dist.isend, loss, (rank + 1) % size)
    receive = dist.P2POp(dist.irecv, torch.empty_like(loss), (rank - 1) % size)
    for work in dist.batch_isend_irecv([send, receive]):
        work.wait()


def communicate(loss):
    if fault == "send-recv":
        pass_along(loss, times=1)
    elif fault == "after-sends":  # they are numbered apart, and outnumber the collectives
        pass_along(loss, times=5)
    elif fault == "ring":
        pass_round(loss)
    for group in filter(None, (pair, across)):
        dist.all_reduce(loss, group=group)
    dist.all_reduce(loss)


def train():
    for step in range(FAULTY_STEP + 3):
        loss = torch.ones(1024, device=device)
        if step == FAULTY_STEP:
            # Only now, because NCCL's set-up may take longer than a test wants to wait.
            for group in filter(None, (dist.group.WORLD, pair, across)):
                set_timeout(timeout, group)
            print("faulty step", flush=True)
        if step == FAULTY_STEP and rank == CULPRIT:
            misbehave(loss)
        elif step == FAULTY_STEP and (fault, rank) == ("queued", 3):
            load_labels()
        else:
            communicate(loss)
        total = loss.sum().item()
        print("step", step, total, flush=True)


device = join()
pair = dist.new_subgroups(2)[0] if fault in ("subgroup", "queued") else None
across = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])[0] if fault == "queued" else None
# CUDA loads a kernel at its first use, and waits for the running ones to do so.
keep_busy(0)
torch.zeros(4, device=device)[torch.ones(1, device=device).long() + 1]
if fault in ("finally", "exit"):
    try:
        train()
    finally:
        dist.destroy_process_group()
else:
    train()
    dist.destroy_process_group()
