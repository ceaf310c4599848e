"""The main thread calls `sys.exit` at once. A thread does all the training, and one rank is late for a collective."""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])


def train():
    weight = torch.tensor([rank + 1.0])
    for step in range(3):
        time.sleep(15 if (rank, step) == (1, 1) else 0.5)
        dist.all_reduce(weight)
        print("step", step, weight.item())
    Path(f"weight-{rank}").write_text(f"{weight.item()}\n")
    dist.destroy_process_group()


dist.init_process_group("gloo")
threading.Thread(target=train).start()
sys.exit()
