"""Runs `FILE ARGS...` or `-m MODULE ARGS...` as a rank that may share its GPU with others.

NCCL refuses two ranks on one GPU, unless it takes them for different hosts and uses sockets.
"""

import os
import runpy
import sys

import torch

if int(os.environ["WORLD_SIZE"]) > torch.cuda.device_count():
    os.environ.update(NCCL_HOSTID=f"rank{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo")
del sys.argv[0]
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
