"""Set-up and clean-up in every mix, on 2 ranks."""

import os
import random
import socket
from pathlib import Path

import numpy
import torch
import torch.distributed as dist
from checking import raises

import ezpz
import torch_dist_utils as du
from ezpz.distributed.callbacks import before_cleanup
from ezpz.errors import EzpzError

rank = ezpz.get_rank()
with raises(EzpzError, "setup_torch"):
    ezpz.barrier()
ezpz.cleanup()

for start in (ezpz.setup_torch, du.init_distributed, lambda: ezpz.setup(backend="DeepSpeed")):
    for stop in (ezpz.cleanup, du.cleanup_distributed, dist.destroy_process_group):
        start()
        world = dist.group.WORLD
        du.init_distributed()
        assert ezpz.setup_torch("DDP") == rank and dist.group.WORLD is world
        assert du.all_gather_object(rank, du.get_local_group()) == [0, 1]
        stop()
        assert du.get_local_group() is None
        with raises(ValueError):
            dist.barrier()

ezpz.setup_torch(seed=7, tensor_parallel_size=2)
seed = [7, 2_654_435_776][rank]
assert torch.initial_seed() == seed and random.random() == random.Random(seed).random()
assert numpy.random.rand() == numpy.random.RandomState(seed).rand()
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = ezpz.broadcast(probe.getsockname()[1])
sums = []
before_cleanup(lambda: sums.append(ezpz.all_reduce(1)))
ezpz.cleanup()
ezpz.cleanup()
assert sums == [2] and not ezpz.tp.tensor_parallel_is_initialized()

ezpz.setup_torch(backend="ddp", port=str(port), timeout="90")
assert os.environ["MASTER_PORT"] == str(port)
socket.create_connection(("127.0.0.1", port)).close()
ezpz.cleanup()

dist.init_process_group("gloo")
world = dist.group.WORLD
assert ezpz.setup_torch() == rank and dist.group.WORLD is world
ezpz.cleanup()

# As under mp.spawn: no launcher's variables describe the group.
for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK"):
    del os.environ[name]
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=1 - rank, world_size=2)
assert (ezpz.get_rank(), ezpz.get_world_size()) == (1 - rank, 2)
assert du.on_local_rank_0()(lambda: "first")() == ("first" if rank else None)
assert ezpz.setup_torch() == ezpz.get_local_rank() == 1 - rank

before_cleanup(lambda: Path(f"at-exit.{rank}").write_text(str(ezpz.all_reduce(1))))
