"""The program chooses the flight recorder's size long after it has imported torch."""

import os
import pickle
import time

import torch
import torch.distributed as dist

time.sleep(2)
os.environ["TORCH_FR_BUFFER_SIZE"] = "3"
dist.init_process_group("gloo")
for _ in range(10):
    dist.barrier()
print(len(pickle.loads(torch._C._distributed_c10d._dump_fr_trace(True, False, False))["entries"]))
dist.destroy_process_group()
