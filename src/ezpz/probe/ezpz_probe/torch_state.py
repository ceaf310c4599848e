"""What torch knows, if the program has imported it: its device, its groups and its loader.

These are private calls. Callers guard them, so one that is absent or changed costs only evidence.
"""

from __future__ import annotations

import os
import sys

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

C10D = "torch.distributed.distributed_c10d"

_had_group = False


def device() -> str:
    torch = sys.modules.get("torch")
    if not torch:
        return ""
    runtimes = [vars(torch).get(name) for name in ("cuda", "xpu")]
    return "gpu" if any(runtime and runtime.is_initialized() for runtime in runtimes) else "cpu"


def build() -> str | None:
    """Return the field of torch.version that names its runtime; None before torch's import."""
    if "torch.optim" not in sys.modules or "torch.version" not in sys.modules:
        return None
    version = vars(sys.modules["torch.version"])
    has_xpu = getattr(sys.modules.get("torch._C"), "_has_xpu", False)  # torch 2.5 has no field
    return next((name for name in ("hip", "cuda") if version.get(name)), "xpu" if has_xpu else "")


def has_group() -> bool:
    global _had_group
    is_there = C10D in sys.modules and bool(sys.modules[C10D].is_initialized())
    _had_group = _had_group or is_there
    return is_there


def rank_in_world() -> int | None:
    """Return this rank's number in its default group, or in the last that it had."""
    if has_group():
        c10d = sys.modules[C10D]
        group: Any = getattr(c10d._world, "default_pg", None)
        is_native = type(group) is getattr(c10d, "ProcessGroup", None)  # else it is the program's
        return int(group.rank() if is_native else os.environ["RANK"])
    # A group may come and go between two looks. The hook that torch made for it stays.
    for cell in getattr(sys.excepthook, "__closure__", None) or ():
        if type(prefix := cell.cell_contents) is str and prefix.startswith("[rank"):
            return int(prefix[5:-1])
    return None


def has_left_group() -> bool:
    return not has_group() and _had_group


def has_had_group() -> bool:
    return has_group() or _had_group


def groups() -> list[Any]:
    """Return this rank's groups, the oldest first. They must not be kept."""
    return list(sys.modules[C10D]._world.pg_names)


def sequence_number(group: Any) -> int:
    """Return the group's count, or 0. That of a Python subclass would run the program's code."""
    if type(group) is getattr(sys.modules[C10D], "ProcessGroup", None):
        try:
            return int(group._get_sequence_number_for_group())
        except RuntimeError:
            pass
    return 0


def subgroups() -> dict[str, list[int]]:
    """Return the members of this rank's groups that are smaller than the world, by name."""
    c10d = sys.modules[C10D]
    groups = dict(c10d._world.pg_group_ranks)
    world = max(map(len, groups.values()))
    return {
        str(c10d._world.pg_names[group]): sorted(ranks, key=ranks.get)
        for group, ranks in groups.items()
        if len(ranks) < world and group in c10d._world.pg_names  # else it is not a member
    }


def awaited_peer(frame: FrameType | None) -> int | None:
    """Return the other rank of the main thread's `send` or `recv`. gloo records neither."""
    if not frame or not frames.is_waiting_for_ranks(frame):
        return None
    name = {"send": "dst", "recv": "src"}.get(frame.f_code.co_name)
    return int(frame.f_locals[name]) if name else None


def awaited_worker(frame: FrameType | None) -> int | None:
    """Return the process id of the loader worker whose batch the main thread waits for."""
    for caller in frames.outwards(frame):
        if caller.f_code.co_name == "_try_get_data":
            loader = caller.f_locals["self"]
            return int(loader._workers[loader._task_info[loader._rcvd_idx][0]].pid)
    return None
