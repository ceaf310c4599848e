"""How torch's backends and releases differ in their record of collectives: the one table of it.

PG is ProcessGroupNCCL.cpp, and FR is FlightRecorder.hpp, in torch/csrc/distributed/c10d/.
"""

from __future__ import annotations

import os
import sys

# The recorder's size. It is 0 before 2.11. Before 2.8 torch reads only the second name, and
# later it warns of that one. (FR, and NCCLUtils.hpp before it)
SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
FIRST_NAME_FROM, ON_BY_DEFAULT_FROM = (2, 8), (2, 11)
_BLOCKING_WAIT = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")


class TorchBackend:
    def __init__(
        self, dump: str, may_read: bool = True, may_poll: bool = True, shows_ends: bool = True
    ) -> None:
        self.dump = dump  # the function of torch._C._distributed_c10d that returns the record
        self.may_read = may_read  # for a snapshot
        self.may_poll = may_poll and may_read  # at each sample
        self.shows_ends = shows_ends  # it marks a collective when that has finished


# Recorded from 2.8, apart from sends and receives. Collectives finish out of order, so the number
# of the last completed one may lag when all are done. (ProcessGroupGloo.cpp, runLoop)
GLOO = TorchBackend("_dump_fr_trace")
# A collective counts from when the CPU queues it (PG, workEnqueue). Sends and receives are numbered
# apart from collectives, but share their status (PG, initWork). The parts of a batch are never
# retired, nor is a send that a CUDA graph has captured (PG, pointToPoint). A graph's collectives
# are not recorded. Nor does this recorder hold those of `nccl2`, which is an option in 2.14 and
# stands in for `nccl` after it (pytorch/pytorch, pull request 192281).
NCCL = TorchBackend("_dump_nccl_trace")
# Since late 2025, a dump makes each communicator log a warning, which replaces its last error.
# (PG, dump_nccl_trace; RCCL's commDump.cc and debug.cc)
RCCL = TorchBackend("_dump_nccl_trace", may_poll=False)
# From 2.6 there is no status, nothing is retired, and entries point at events that may have been
# freed. (PG, workEnqueue)
NCCL_WITH_BLOCKING_WAITS = TorchBackend("_dump_nccl_trace", may_read=False)
# Recorded from 2.9. An entry is retired as it is queued. The status never says "completed" up to
# 2.12, and says it at once from 2.13. (ProcessGroupXCCL.cpp in intel/torch-xpu-ops)
XCCL = TorchBackend("_dump_xccl_trace", shows_ends=False)


def of_this_torch() -> list[TorchBackend]:
    nccl = RCCL if getattr(sys.modules.get("torch.version"), "hip", None) else NCCL
    if any(os.environ.get(name, "0").lower()[:1] in ("1", "y", "t") for name in _BLOCKING_WAIT):
        nccl = NCCL_WITH_BLOCKING_WAITS
    native = getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)
    return [backend for backend in (nccl, XCCL, GLOO) if hasattr(native, backend.dump)]
