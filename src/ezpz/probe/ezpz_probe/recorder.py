"""Reading torch's flight recorder, where and when that disturbs nothing."""

from __future__ import annotations

import os
import sys
from itertools import islice
from time import sleep

from . import backends, frames, torch_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Counters = list[tuple[int, int]]

RECENT_ENTRIES = 64
GLOO_PAUSES = (0.01, 0.04, 0.15, 0.5)
# What a thread is doing in torch.distributed. A dump walks maps that such a thread changes with no
# lock: when it makes a group, at a group's first collective, and at a first send to a peer.
NOTHING, COLLECTIVE, CONNECTING = 0, 1, 2
_CALLING_FILES = ("/distributed_c10d.py", "/_functional_collectives.py")
_MAKES_GROUP = ("init_process_group", "_new_group_with_tag", "split_group", "shrink_group")
_CONNECTS = {*_MAKES_GROUP, "_new_process_group_helper", "destroy_process_group"}
_CONNECTS |= {"isend", "irecv", "send", "recv", "batch_isend_irecv", "_coalescing_manager"}

_groups_with_status = 0


def switch_on() -> None:
    """Give the recorder a size, if this Python's torch leaves it off."""
    for folder in sys.path:
        if os.path.exists(path := os.path.join(folder, "torch", "version.py")):
            with open(path, "rb") as file:
                version = file.read().partition(b"__version__ = ")[2][1:]
            release = tuple(map(int, version.split(b".")[:2]))
            names = backends.SIZE_VARIABLES[release < backends.FIRST_NAME_FROM :]
            if release < backends.ON_BY_DEFAULT_FROM and os.environ.keys().isdisjoint(names):
                os.environ[names[0]] = "2000"
            return


def communicating(threads: frames.Threads) -> int:
    """Return the most that any thread is doing in torch.distributed."""
    most = NOTHING
    for frame in threads.values() if torch_state.C10D in sys.modules else ():
        callers = (each.f_code for each in islice(frames.outwards(frame), 4))
        names = {code.co_name for code in callers if code.co_filename.endswith(_CALLING_FILES)}
        if names & _CONNECTS:
            return CONNECTING
        # A thread that waits for its collective has recorded it already.
        if names and "wait_tensor" not in names and not frames.calls_wait(frame):
            most = COLLECTIVE
    return most


def counters(threads_are: int) -> Counters:
    """Return the numbers of each group's last enqueued and last completed collective.

    The oldest group comes first. Where the second number cannot be known, or not safely, it equals
    the first.
    """
    global _groups_with_status
    if not torch_state.has_had_group():
        return []
    groups, known = torch_state.groups(), backends.of_this_torch()
    may_be_first = threads_are == COLLECTIVE and _groups_with_status < len(groups)
    if threads_are == CONNECTING or may_be_first or not all(each.may_poll for each in known):
        return counts_with_sends()
    found = []
    for backend in known:
        completed = f"last_{'completed' if backend.shows_ends else 'enqueued'}_collective"
        statuses = _dump(backend, entries=False, stacks=False)["pg_status"]
        for status in map(statuses.get, sorted(statuses, key=int)):
            found.append((int(status["last_enqueued_collective"]), max(int(status[completed]), 0)))
    _groups_with_status = len(found)
    return found


def counts_with_sends() -> Counters:
    """Return the groups' own counts. They need no record, and gloo's include sends and receives."""
    return [(number, number) for number in map(torch_state.sequence_number, torch_state.groups())]


def is_in_flight(enqueued: int, completed: int) -> bool:
    """Guess from a group's counters. Only its entries are sure."""
    return 0 < enqueued != completed


def entered() -> int | None:
    """Return how many collectives this rank has entered in all groups; None if it never had one."""
    if not torch_state.has_had_group():
        return None
    return total(counters(frames.read(communicating)) or counts_with_sends())


def total(found: Counters) -> int:
    return sum(max(enqueued, 0) for enqueued, _ in found)


def can_tell_waits() -> bool:
    """Tell whether the rank's own record may be asked, and knows, if a collective is unfinished."""
    return all(each.may_poll and each.shows_ends for each in backends.of_this_torch())


def collectives(with_stacks: bool) -> list[dict[str, object]] | None:
    """Return the recent entries, the oldest unfinished and each group's last; None if off."""
    # The first dump fixes the recorder's settings, so there is none before a group. Stacks are for
    # a job that is about to end. Nothing else is worth the race with a new group.
    if not torch_state.has_had_group() or (not with_stacks and frames.read(_is_making_group)):
        return None
    chosen = []
    for backend in backends.of_this_torch():
        if not backend.may_read:
            continue
        dump = _dump_with_stacks(backend) if with_stacks else _dump(backend, True, False)
        entries = _judged(dump) if backend.shows_ends else dump.get("entries", [])
        unfinished = [index for index, entry in enumerate(entries) if entry.get("done") is False]
        last = {entry["process_group"][0]: index for index, entry in enumerate(entries)}
        recent = range(max(len(entries) - RECENT_ENTRIES, 0), len(entries))
        indexes = sorted({*unfinished[:RECENT_ENTRIES], *last.values(), *recent})
        chosen += [_summary(entries[index]) for index in indexes]
    return chosen or None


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


def _judged(dump: Any) -> list[Any]:
    """Return the entries without the parts of batches, each with `done`: None if in doubt."""
    kept: list[Any] = []
    batches: dict[object, Any] = {}
    overtaken: set[object] = set()  # groups with a later, finished collective; and peers likewise
    queued: set[object] = set()  # groups whose last enqueued entry has been passed
    for entry in reversed(dump.get("entries", ())):
        group, name = entry["process_group"][0], entry["profiling_name"]
        numbers = (group, entry["collective_seq_id"], entry["p2p_seq_id"])
        if name.endswith(":coalesced"):
            batches[numbers] = entry
        elif numbers in batches:
            if entry["is_p2p"]:
                batch = f"{name.partition(':')[0]}:batch_isend_irecv"
                batches[numbers].update(is_p2p=True, profiling_name=batch)
            continue
        # gloo's state never changes.
        entry["done"] = bool(entry["retired"] or entry["state"] == "completed")
        is_lone_p2p = entry["is_p2p"] and numbers not in batches
        last = dump["pg_status"].get(str(entry["pg_id"]), {}).get("last_enqueued_collective")
        if entry["done"] or not is_lone_p2p or str(entry["p2p_seq_id"]) == str(last):
            queued.add(group)
        if entry["done"]:
            overtaken.add((group, name) if entry["is_p2p"] else group)
        elif is_lone_p2p and (group not in queued or {group, (group, name)} & overtaken):
            entry["done"] = None  # a CUDA graph may have captured it
        kept.append(entry)
    return kept[::-1]


def _is_making_group(threads: frames.Threads) -> bool:
    names = (each.f_code.co_name for frame in threads.values() for each in frames.outwards(frame))
    return any(name in _MAKES_GROUP for name in names)


def _dump(backend: backends.TorchBackend, entries: bool, stacks: bool) -> Any:
    dump = getattr(sys.modules["torch._C"]._distributed_c10d, backend.dump)
    # Our own process made this pickle. XCCL has no JSON form.
    return sys.modules["pickle"].loads(dump(entries, stacks, False))


def _dump_with_stacks(backend: backends.TorchBackend) -> Any:
    """Return the dump with its stacks. This is only for a rank that is about to end."""
    # To name compiled frames, torch would spend seconds importing its compiler. So fake it.
    namespace, name = vars(sys.modules["torch"]), "_inductor"
    if name in namespace:
        namespace, name = vars(namespace[name]), "codecache"
    namespace.setdefault(name, _NoCompiler())
    try:
        return _dump(backend, entries=True, stacks=True)
    finally:
        if isinstance(namespace[name], _NoCompiler):
            del namespace[name]


class _NoCompiler:
    def __getattr__(self, name: str) -> _NoCompiler:
        return self

    def __call__(self, *args: object) -> None:
        return None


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
        "done": entry.get("done"),
        "stack": places[:20][::-1],
    }
