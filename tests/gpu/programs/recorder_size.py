"""Asks for a record of 7 collectives after the imports, as torchtitan does, and prints its size."""

import contextlib
import os
import pickle
import time

import torch
import torch.distributed as dist
from device import join


def entries(function, **options):
    """Which of the calls exist, and which has the record, depends on the version of torch."""
    with contextlib.suppress(AttributeError, TypeError):
        dump = getattr(torch._C._distributed_c10d, function)(**options)
        return len(pickle.loads(dump).get("entries", ()))
    return 0


time.sleep(3)  # for the probe to take samples
os.environ["TORCH_NCCL_TRACE_BUFFER_SIZE"] = "7"
total = torch.zeros(1, device=join())
for _ in range(30):
    dist.all_reduce(total)
total.item()
by_name = [entries("_dump_fr_trace", backend=name) for name in ("nccl", "nccl2")]
print("entries", max(entries("_dump_nccl_trace"), entries("_dump_fr_trace"), *by_name))
dist.destroy_process_group()
