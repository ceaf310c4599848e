"""Two ranks capture and replay CUDA graphs that hold an all_reduce, or a send. Each prints 100."""

import sys
import time

import torch
import torch.distributed as dist
from device import join

CAPTURES, REPLAYS = 5, 20


def step():
    value.fill_(0.5)
    if sys.argv[1] == "all_reduce":
        dist.all_reduce(value)
    elif dist.get_rank() == 0:
        dist.send(value.fill_(1), 1)
    else:
        dist.recv(value, 0)
    total.add_(value)


def capture():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
        time.sleep(3)  # so that samples and snapshots fall into the capture
    return graph


device = join()
value, total = torch.zeros(1, device=device), torch.zeros(1, device=device)
step()  # NCCL cannot connect during a capture
total.zero_()
for _ in range(CAPTURES):
    graph = capture()
    for _ in range(REPLAYS):
        graph.replay()
        time.sleep(0.05)
    torch.cuda.synchronize()
    del graph  # NCCL's shutdown waits for every graph that used it
print("total", total.item())
dist.destroy_process_group()
