"""Rank 1 leaves in the way that the argument names, while the others wait for it or finish."""

import sys

import torch

import ezpz

way = sys.argv[1]
rank = ezpz.setup_torch()
total = torch.ones(1, device=ezpz.get_device())
try:
    if rank == 1 and way.startswith("exit"):
        sys.exit(3)
    if rank == 1 and way.startswith("raise"):
        raise ValueError("the batch has no labels")
    torch.distributed.all_reduce(total)
    if rank == 0:
        print("the sum is", total.item())
finally:
    if way.endswith("finally"):
        ezpz.cleanup()
