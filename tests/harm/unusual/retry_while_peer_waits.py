"""One rank backs off from a read error, in `finally` and in `except`, while the other waits in all_reduce."""

import os
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])


def read_shard(attempt):
    try:
        if rank == 1 and attempt == 0:
            raise OSError(116, "Stale file handle")
        return torch.tensor([rank + 1.0])
    finally:
        time.sleep(4 if rank == 1 and attempt == 0 else 0)  # mounts the share again


def read_with_retries():
    for attempt in range(3):
        try:
            return read_shard(attempt)
        except OSError:
            traceback.print_exc()
            time.sleep(14)


dist.init_process_group("gloo")
total = read_with_retries()
dist.all_reduce(total)
Path(f"total-{rank}").write_text(f"{total.item()}\n")
dist.destroy_process_group()
