"""Each batch takes 0.2 s to load, while the GPU works for the given seconds. It runs until stopped."""

import sys
import time

import torch
import torch.distributed as dist
from device import join, keep_busy


class Slow(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            time.sleep(0.2)
            yield torch.zeros(1)


time.sleep(15)  # a start-up, in which the GPU is idle
loss = torch.zeros(1, device=join())
for _ in torch.utils.data.DataLoader(Slow()):
    loss.item()  # of the step before, whose kernels ran while this batch was loaded
    dist.all_reduce(loss)
    keep_busy(float(sys.argv[1]))
