"""The ranks keep making, using and destroying process groups."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.ones(1)
for _ in range(150):
    group = dist.new_group([0, 1])
    dist.all_reduce(total, dist.ReduceOp.MAX, group)
    total += 1
    dist.barrier(group)
    dist.destroy_process_group(group)
print(total.item())
dist.destroy_process_group()
