"""The processes that are a launch's own on this node: those that descend from its ranks.

The agent adopts their orphans, so none can leave the family. A job that a rank queues is no member.
"""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from ezpz.common import processes
from ezpz.common.processes import Process, send_signal

HAS_PROC = os.path.isdir("/proc/self")  # without it, only the ranks' process groups are known
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36


class RankState(Protocol):
    pid: int
    status: int | None
    stopped: bool

    def is_python(self) -> bool: ...
    def programs(self) -> list[int]: ...


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    """Set an option of this process. Only Linux has them."""
    with contextlib.suppress(ImportError, OSError):
        import _ctypes  # `ctypes` is slow to import

        prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
        _ctypes.call_function(prctl, (option, int(value), 0, 0, 0))


def reap() -> Iterator[tuple[int, int]]:
    """Yield the process id and the status of each child that has ended."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])


def cleans_up(process: Process) -> bool:
    """Tell whether it is torch's or Python's helper that frees shared memory after the others."""
    is_tracker = "resource_tracker import main" in processes.read_proc(process.pid, "cmdline")
    return is_tracker or process.name == "torch_shm_manag"


def kill_all(find: Callable[[], Iterable[Process]]) -> None:
    """Kill the processes that `find` returns, but for the helpers that clean up."""
    killed: set[int] = set()
    # One may fork while we look.
    while found := {each.pid for each in find() if not cleans_up(each)} - killed:
        killed |= found
        for pid in found:
            send_signal(pid, signal.SIGKILL)


def kill_groups_with_descendants(groups: set[int]) -> None:
    """End the family of an agent that was killed."""
    everyone = processes.all_processes()
    members = [each for each in everyone if each.group in groups]
    members += processes.descendants({each.pid for each in members}, everyone)
    kill_all(lambda: members)
    for group in () if HAS_PROC else groups:
        send_signal(-group, signal.SIGKILL)


class Family:
    def __init__(self) -> None:
        self.forker = 0  # the parent of preloaded ranks, which is no member itself
        self.outsiders: set[int] = set()  # the agent's own children, with all below them
        self.groups: set[int] = set()  # of the ranks

    def members(self) -> list[Process]:
        parents = {os.getpid(), self.forker} - {0}
        children = {pid for parent in parents for pid in _children(parent, unknown={0})}
        if children <= self.outsiders | parents:  # as is usual, so that /proc need not be read
            return []
        everyone = [each for each in processes.all_processes() if each.pid not in self.outsiders]
        found = processes.descendants(parents, everyone)
        return [each for each in found if each.pid != self.forker and each.state != "Z"]

    def has(self, pid: int) -> bool:
        """Tell whether this process is a member, and alive."""
        if not HAS_PROC:
            with contextlib.suppress(OSError):
                return os.getpgid(pid) in self.groups
            return False
        for process in processes.lineage(pid):
            if process.state == "Z" or process.parent in (os.getpid(), self.forker or -1):
                return process.state != "Z"
        return False

    def is_at_work(self) -> bool:
        """Tell whether any member is left, other than the helpers that clean up."""
        if not HAS_PROC:
            return any(send_signal(-group, 0) for group in self.groups)
        return not all(map(cleans_up, self.members()))

    def signal(self, number: int) -> None:
        """Signal every member but the helpers that clean up."""
        if not HAS_PROC:
            for group in self.groups:
                send_signal(-group, number)
        elif number == signal.SIGKILL:
            kill_all(self.members)
        else:
            for process in self.members():
                if not cleans_up(process):
                    send_signal(process.pid, number)

    def nearest_groups(self, ranks: set[int]) -> set[int]:
        """Return the process groups of the running ranks, of their children, and of orphans."""
        groups = set(ranks)
        for parent in (os.getpid(), *ranks):
            for pid in _children(parent, unknown=set()) - self.outsiders:
                with contextlib.suppress(OSError):
                    groups.add(os.getpgid(pid))
        return groups - {os.getpgrp()}


def _children(pid: int, unknown: set[int]) -> set[int]:
    """Return its main thread's children in one cheap read. Not every kernel has this file."""
    name = f"task/{pid}/children"
    listed = set(map(int, processes.read_proc(pid, name).split()))
    return listed if listed or os.path.exists(f"/proc/{pid}/{name}") else unknown
