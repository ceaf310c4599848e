"""DDP without ezpz, until it is stopped. Rank 1 sleeps for the given seconds in each step."""

import sys
import time

import torch
import torch.distributed as dist
from device import join


def decode():
    time.sleep(float(sys.argv[1]))


device = join()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
batch = torch.randn(65536, 1024, device=device)
while True:
    if dist.get_rank() == 1:
        decode()
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
