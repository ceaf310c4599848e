import time

import torch

import ezpz

rank, kept = ezpz.setup_torch(), []
for step in range(300):
    torch.distributed.all_reduce(torch.ones(1))
    if rank == 1:
        kept.append(b"x" * (1 << 20))
    time.sleep(0.1)
print("step", step)
ezpz.cleanup()
