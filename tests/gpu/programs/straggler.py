"""DDP on NCCL, without ezpz. Rank 1 sleeps for the given seconds in each step."""

import os
import sys
import time

import torch
import torch.distributed as dist


def decode():
    time.sleep(float(sys.argv[1]))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
batch = torch.randn(65536, 1024, device="cuda")
done, end = torch.zeros(1, device="cuda"), time.monotonic() + 30
while not done.item():
    if dist.get_rank() == 1:
        decode()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    dist.all_reduce(done.fill_(time.monotonic() > end))
dist.destroy_process_group()
