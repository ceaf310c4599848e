import torch

import ezpz

rank = ezpz.setup_torch()
for step in range(10):
    if rank == 2 and step == 5:
        raise ValueError("loss is nan")
    torch.distributed.all_reduce(torch.ones(1))
