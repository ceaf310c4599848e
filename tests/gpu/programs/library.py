"""Set-up, GPU tensors in collectives and History, and a group that the program made."""

import os

import torch
import torch.distributed as dist

import ezpz

rank, size = ezpz.setup_torch(), ezpz.get_world_size()
device = ezpz.get_device()
assert device == torch.device("cuda", rank % torch.cuda.device_count())
assert (torch.cuda.current_device(), dist.get_backend()) == (device.index, "nccl")

mine = torch.full((rank + 1,), rank, dtype=torch.bfloat16, device=device)
gathered = ezpz.all_gather_into_new(mine)
assert [each.tolist() for each in gathered] == [[n] * (n + 1) for n in range(size)]
assert {each.device for each in gathered} == {device}
mixed = [torch.full((3, 2), rank, device=device).T, torch.full((2,), rank)]
ezpz.broadcast_tensors(mixed, size - 1)
assert all(each.eq(size - 1).all() for each in mixed)
total = ezpz.all_reduce(torch.ones(2, device=device))
assert (total.device, total.dtype, total.tolist()) == (device, torch.float32, [size, size])

block = torch.empty(2**30, dtype=torch.uint8, device=device)
assert 1 <= ezpz.get_memory_metrics()["mem_alloc"] < 1.1

history = ezpz.History()
for step in range(3):
    loss = torch.tensor(step + rank, dtype=torch.bfloat16, device=device, requires_grad=True)
    history.update({"step": step, "loss": loss})
if rank == 0:
    history.finalize(run_name="gpu", plot=False)
ezpz.cleanup()

# The program makes the group itself, bound to the GPUs in reverse order.
chosen = torch.device("cuda", (size - 1 - rank) % torch.cuda.device_count())
store = dist.FileStore("store", size)
dist.init_process_group("nccl", store=store, rank=rank, world_size=size, device_id=chosen)
os.environ.update(GROUP_RANK=str(rank), LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")  # a node for each
ezpz.setup_torch(tensor_parallel_size=size)
assert ezpz.get_device() == chosen == dist.group.WORLD.bound_device_id
assert ezpz.all_gather_object(rank, ezpz.tp.get_data_parallel_group()) == [rank]
assert dist.get_process_group_ranks(ezpz.get_local_group()) == [rank]
assert ezpz.all_reduce(1) == size
ezpz.cleanup()
