"""Equal ranks accumulate gradients until they are stopped. Only rank 0 reads the loss."""

import torch
import torch.distributed as dist
from device import join, keep_busy

loss = torch.zeros(1024, device=join())
while True:
    for _ in range(4):
        for _ in range(200):  # many kernels, since their number limits how far a CPU runs ahead
            keep_busy(0.0005)
        if dist.get_rank() == 0:
            loss[0].item()
    dist.all_reduce(loss)
