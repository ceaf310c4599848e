"""An IndexError ends a `for` loop over a dataset. On its way it passes a `finally` that holds a barrier."""

import os
import time
from pathlib import Path

import torch.distributed as dist

rank = int(os.environ["RANK"])


class Shards:
    def __getitem__(self, index):
        try:
            return ["a", "b", "c"][index]
        finally:
            if rank == 0 and index == 3:
                time.sleep(17)  # evaluates at the end of the epoch
            dist.barrier()


dist.init_process_group("gloo")
seen = []
for shard in Shards():
    seen.append(shard)
    print("trained on", shard)
Path(f"seen-{rank}").write_text(f"{seen}\n")
dist.destroy_process_group()
