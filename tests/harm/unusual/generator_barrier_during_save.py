"""One rank closes a generator whose clean-up is a barrier, while the other is still at work."""

import contextlib
import time
from pathlib import Path

import torch.distributed as dist


def epochs():
    try:
        yield from range(100)
    finally:
        dist.barrier()


dist.init_process_group("gloo")
with contextlib.closing(epochs()) as stream:
    print("epoch", next(stream))
    if dist.get_rank() == 1:
        time.sleep(16)
        Path("evaluation").write_text("0.9\n")
dist.destroy_process_group()
