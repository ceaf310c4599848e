"""Join the others, and record where this rank is: `where.py LABEL [own]`."""

import io
import json
import os
import socket
import sys
from pathlib import Path

import torch.distributed as dist

import ezpz

EXPORTS = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT GLOO_SOCKET_IFNAME"

sys.modules["mpi4py"] = None  # it must not be needed
label, *own_group = sys.argv[1:]
before = ezpz.get_rank(), ezpz.get_world_size()
if own_group:
    dist.init_process_group("gloo")
else:
    assert ezpz.setup_torch(timeout=120) == before[0]
assert (dist.get_rank(), dist.get_world_size()) == before
ezpz.printl0("first", end="", file=(text := io.StringIO()))
with ezpz.do_in_local_order(), open(f"{label}.{socket.gethostname()}.order", "a") as file:
    print(dist.get_rank(), file=file)
record = {
    "host": socket.gethostname(),
    "sum": ezpz.all_reduce(1),
    "local": ezpz.all_gather_object(ezpz.get_rank(), ezpz.get_local_group()),
    "local_rank": ezpz.get_local_rank(),
    "node": ezpz.get_node_index(),
    "first": [text.getvalue(), ezpz.on_local_rank_0()(lambda: "first")() or ""],
    "env": {name: os.environ.get(name) for name in EXPORTS.split()},
}
Path(f"{label}.{dist.get_rank()}.json").write_text(json.dumps(record))
