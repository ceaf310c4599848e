"""What the plain programs share. Without a GPU they use gloo, so that they can be tried anywhere."""

import os
import time

import torch
import torch.distributed as dist

CYCLES_A_SECOND = 2e9  # roughly


def join():
    """Make the default group, and return this rank's device."""
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def keep_busy(seconds):
    """Queue one kernel that runs for about that long."""
    if torch.cuda.is_available():
        torch.cuda._sleep(int(seconds * CYCLES_A_SECOND) + 1)
    else:
        time.sleep(seconds)
