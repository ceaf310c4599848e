"""What torch knows, if the program has imported it: its device, and its record of collectives.

These are private calls. Callers guard them, so one that is absent or changed costs only evidence.
"""

from __future__ import annotations

import os
import sys
from itertools import islice
from time import sleep

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

# Each backend has a flight recorder of its own. The last is gloo's.
_DUMPS = ("_dump_nccl_trace", "_dump_xccl_trace", "_dump_fr_trace")
_C10D = "torch.distributed.distributed_c10d"
RECENT_ENTRIES = 64
GLOO_PAUSES = (0.01, 0.04, 0.15, 0.5)
# What a thread is doing in torch.distributed. A dump walks maps that such a thread changes with no
# lock: when it makes a group, at a group's first collective, and at a first send to a peer.
NOTHING, COLLECTIVE, CONNECTING = 0, 1, 2
_CALLING_FILES = ("/distributed_c10d.py", "/_functional_collectives.py")
_MAKES_GROUP = ("init_process_group", "_new_group_with_tag", "split_group", "shrink_group")
_CONNECTS = {*_MAKES_GROUP, "_new_process_group_helper", "destroy_process_group"}
_CONNECTS |= {"isend", "irecv", "send", "recv", "batch_isend_irecv", "_coalescing_manager"}
# The flight recorder's size. Before 2.8 torch reads only the second; later it warns of that one.
_RECORDER_SIZE = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_BLOCKING_WAIT = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")

_had_group = False
_groups_with_status = 0


def switch_recorder_on() -> None:
    """Give the flight recorder a size, if this Python's torch leaves it off, as before 2.11."""
    for folder in sys.path:
        if os.path.exists(path := os.path.join(folder, "torch", "version.py")):
            with open(path, "rb") as file:
                version = file.read().partition(b"__version__ = ")[2][1:]
            release = tuple(map(int, version.split(b".")[:2]))
            names = _RECORDER_SIZE[1:] if release < (2, 8) else _RECORDER_SIZE
            if release < (2, 11) and os.environ.keys().isdisjoint(names):
                os.environ[names[0]] = "2000"
            return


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
    is_there = _C10D in sys.modules and bool(sys.modules[_C10D].is_initialized())
    _had_group = _had_group or is_there
    return is_there


def rank_in_world() -> int | None:
    """Return this rank's number in its default group, or in the last that it had."""
    if has_group():
        c10d = sys.modules[_C10D]
        group = c10d._world.default_pg
        return int(group.rank()) if type(group) is c10d.ProcessGroup else None
    # A group may come and go between two looks. The hook that torch made for it stays.
    for cell in getattr(sys.excepthook, "__closure__", None) or ():
        if type(prefix := cell.cell_contents) is str and prefix.startswith("[rank"):
            return int(prefix[5:-1])
    return None


def has_left_group() -> bool:
    return not has_group() and _had_group


def communicating(threads: frames.Threads) -> int:
    """Return the most that any thread is doing in torch.distributed."""
    most = NOTHING
    for frame in threads.values() if _C10D in sys.modules else ():
        for caller in islice(frames.outwards(frame), 4):
            if caller.f_code.co_filename.endswith(_CALLING_FILES):
                most = max(most, CONNECTING if caller.f_code.co_name in _CONNECTS else COLLECTIVE)
    return most


def counters(threads_are: int) -> list[tuple[int, int]]:
    """Return the numbers of each group's last enqueued and last completed collective.

    Where the second cannot be known, or not safely, it equals the first.
    """
    global _groups_with_status
    if not has_group() and not _had_group:
        return []
    groups = list(sys.modules[_C10D]._world.pg_names)
    may_be_first = threads_are == COLLECTIVE and _groups_with_status < len(groups)
    if threads_are == CONNECTING or may_be_first or _is_rocm() or _waits_block():
        return [(number, number) for number in map(_sequence_number, groups)]
    found = []
    for name, dump in _dumps(entries=False, stacks=False):
        # XCCL never sets the second, or sets it as the collective is queued.
        completed = "last_enqueued_collective" if "xccl" in name else "last_completed_collective"
        for status in dump["pg_status"].values():
            found.append((int(status["last_enqueued_collective"]), int(status[completed])))
    _groups_with_status = len(found)
    return found


def entered() -> int:
    """Return how many collectives this rank has entered, in all groups."""
    return sum(max(enqueued, 0) for enqueued, _ in counters(frames.read(communicating)))


def collectives(with_stacks: bool) -> list[dict[str, object]] | None:
    """Return the recent entries, the oldest unfinished and each group's last; None if off."""
    # Stacks are for a job that is about to end. Nothing else is worth the race with a new group.
    if not with_stacks and frames.read(_is_making_group):
        return None
    named = _dumps_with_stacks() if with_stacks else _dumps(entries=True, stacks=False)
    dumps = [dump for _, dump in named]
    if not any(dump.get("entries") for dump in dumps):
        return None
    chosen = []
    for dump in dumps:
        entries = dump.get("entries", [])
        unfinished = [index for index, entry in enumerate(entries) if not _is_done(entry)]
        last = {entry["process_group"][0]: index for index, entry in enumerate(entries)}
        recent = range(max(len(entries) - RECENT_ENTRIES, 0), len(entries))
        indexes = sorted({*unfinished[:RECENT_ENTRIES], *last.values(), *recent})
        chosen += [_summary(entries[index]) for index in indexes]
    return chosen


def collectives_at_failure() -> list[dict[str, object]] | None:
    """Return the collectives, after a brief wait for gloo to mark a failed one as done."""
    entries = collectives(with_stacks=True)
    # gloo wakes the caller first, and until the mark the collective seems to be in flight.
    for pause in GLOO_PAUSES:
        if not entries or entries[-1]["done"] or not str(entries[-1]["name"]).startswith("gloo"):
            break
        sleep(pause)
        entries = collectives(with_stacks=True)
    return entries


def subgroups() -> dict[str, list[int]]:
    """Return the members of this rank's groups that are smaller than the world, by name."""
    c10d = sys.modules[_C10D]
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


def _is_making_group(threads: frames.Threads) -> bool:
    names = (each.f_code.co_name for frame in threads.values() for each in frames.outwards(frame))
    return any(name in _MAKES_GROUP for name in names)


def _is_rocm() -> bool:
    """Tell whether it is ROCm, where a dump makes each communicator log and forget its error."""
    return bool(getattr(sys.modules.get("torch.version"), "hip", None))


def _waits_block() -> bool:
    """Tell whether NCCL's waits block. Its record then has no status, and may use freed events."""
    return any(os.environ.get(name, "0").lower()[:1] in ("1", "y", "t") for name in _BLOCKING_WAIT)


def _sequence_number(group: Any) -> int:
    """Return the group's count, or 0. That of a Python subclass would run the program's code."""
    if type(group) is getattr(sys.modules[_C10D], "ProcessGroup", None):
        try:
            return int(group._get_sequence_number_for_group())
        except RuntimeError:
            pass
    return 0


def _dumps(entries: bool, stacks: bool) -> Iterator[tuple[str, Any]]:
    """Yield each recorder's dump, but not before a group: the first dump fixes its settings."""
    native = getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)
    if has_group() or _had_group:
        for name in _DUMPS:
            if (dump := getattr(native, name, None)) and not ("nccl" in name and _waits_block()):
                # Our own process made this pickle. XCCL has no JSON form.
                yield name, sys.modules["pickle"].loads(dump(entries, stacks, False))


def _dumps_with_stacks() -> list[Any]:
    """Return the dumps with their stacks. This is only for a rank that is about to end."""
    # To name compiled frames, torch would spend seconds importing its compiler. So fake it.
    namespace, name = vars(sys.modules["torch"]), "_inductor"
    if name in namespace:
        namespace, name = vars(namespace[name]), "codecache"
    namespace.setdefault(name, _NoCompiler())
    try:
        return list(_dumps(entries=True, stacks=True))
    finally:
        if isinstance(namespace[name], _NoCompiler):
            del namespace[name]


class _NoCompiler:
    def __getattr__(self, name: str) -> _NoCompiler:
        return self

    def __call__(self, *args: object) -> None:
        return None


def _is_done(entry: Any) -> bool:
    return bool(entry["retired"] or entry["state"] == "completed")  # gloo's state never changes


def _summary(entry: Any) -> dict[str, object]:
    size = 0
    for shape in entry["input_sizes"]:
        elements = 1
        for length in shape:
            elements *= length
        size += elements
    places = [(each["filename"], each["line"], each["name"]) for each in entry.get("frames", ())]
    return {
        "group": entry["process_group"][0],
        "number": entry["p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"],
        "p2p": bool(entry["is_p2p"]),
        "name": entry["profiling_name"],
        "size": size,
        "dtype": "".join(entry.get("input_dtypes", ())[:1]),
        "done": _is_done(entry),
        "stack": places[:20][::-1],
    }
