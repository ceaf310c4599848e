"""Each rank handles the same error, and they meet in its handler, one much later than the other."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for size in (64, 32):
    try:
        if size > 32:
            raise MemoryError(f"a batch of {size}")
        total = torch.ones(1) * size
        dist.all_reduce(total)
        print(total.item())
    except MemoryError:
        time.sleep(13 * dist.get_rank())
        dist.barrier()
dist.destroy_process_group()
