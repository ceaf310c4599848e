"""An optional collective times out and is given up. Then the ranks make a new default group, and go on."""

import os
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
dist.init_process_group("gloo")
metrics = dist.new_group()
dist.barrier()
if rank == 0:
    try:
        options = dist.AllreduceOptions()
        options.timeout = timedelta(seconds=2)
        metrics.allreduce([torch.ones(1)], options).wait()
    except RuntimeError:
        print("no metrics this time")
else:
    time.sleep(16)
dist.barrier()
dist.destroy_process_group()

store = dist.FileStore(os.path.abspath("../second-store"), 2)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
total = torch.tensor([rank + 1.0])
dist.all_reduce(total)
Path(f"total-{rank}").write_text(f"{total.item()}\n")
dist.destroy_process_group()
