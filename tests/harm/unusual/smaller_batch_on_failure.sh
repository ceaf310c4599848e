#!/bin/bash
# One rank's Python has a fatal error while the other waits for it. Both scripts then try a smaller batch.
train='
import os, sys, time
import torch, torch.distributed as dist

rank, batch = int(os.environ["RANK"]), int(sys.argv[1])
store = dist.FileStore(os.path.abspath(f"../store-{batch}"), 2)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
dist.barrier()
try:
    if rank == 1 and batch > 32:
        raise MemoryError("the batch does not fit")
    total = torch.tensor([batch])
    dist.all_reduce(total)
    print("trained on", total.item())
finally:
    time.sleep(14 if rank == 1 and batch > 32 else 0)
dist.destroy_process_group()
'
for batch in 64 32; do
  python -c "$train" "$batch" 2>/dev/null && break
  echo "a batch of $batch failed"
done
echo "$batch" >"batch-$RANK"
