"""The CPU time and the memory of a rank's processes, from /proc. Sizes are in MiB."""

import contextlib
import os
import re
import time
from typing import NamedTuple

from ezpz.common.processes import all_pids, read_proc

TICKS = os.sysconf("SC_CLK_TCK")
# Shares of a core, for each rank. To count a worker's own pages the kernel walks all of them.
SHARE_FOR_COUNTS = SHARE_FOR_SEARCHES = 0.0002
_SIZE = re.compile(r"\n(Rss\w+|VmHWM|Private_Dirty):\s+(\d+) kB")


class Reading(NamedTuple):
    at: float
    cpu: float  # seconds, of all of its processes
    memory: float
    peak: float
    running: float  # seconds for which its main thread had a CPU
    starved: float  # and for which it waited for one


class Budget:
    """Spaces a task out, so that it takes a share of a core. Do it inside `with`."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._due = self._began = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def __enter__(self) -> None:
        self._began = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self._due = time.monotonic() + (time.thread_time() - self._began) / self._share


def processes_by_group() -> dict[int, list[int]]:
    """Return the processes of each group. A rank leads one, and its workers are in it."""
    groups: dict[int, list[int]] = {}
    for pid in all_pids():
        with contextlib.suppress(OSError):
            groups.setdefault(os.getpgid(pid), []).append(pid)
    return groups


def cpu_seconds(pid: int) -> float:
    """Return a process's CPU time, with that of the children that it has waited for."""
    return sum(map(int, read_proc(pid, "stat").rpartition(")")[2].split()[11:15])) / TICKS


class RankProcesses:
    """Sums a rank's memory, less mapped files and the pages that its workers share with it."""

    def __init__(self) -> None:
        self._shared: dict[int, float] = {}  # by worker, the one that was counted longest ago first
        self._counts = Budget(SHARE_FOR_COUNTS)
        self._cpu = self._peak = 0.0

    def read(self, main: int, pids: list[int]) -> Reading | None:
        """Take a reading, or return None if the main process is gone."""
        sizes = _sizes(main, "status")
        if "RssAnon" not in sizes:
            return None
        workers = self._workers_memory([pid for pid in pids if pid != main])
        memory = sizes["RssAnon"] + sizes["RssShmem"] + workers
        # The kernel's mark has the peaks between two readings.
        self._peak = max(self._peak, memory, sizes["VmHWM"] - sizes["RssFile"])
        self._cpu = max(self._cpu, sum(map(cpu_seconds, pids)))
        schedstat = read_proc(main, "schedstat") or "0 0"
        running, starved, *_ = (int(nanoseconds) / 1e9 for nanoseconds in schedstat.split())
        return Reading(time.monotonic(), self._cpu, memory, self._peak, running, starved)

    def _workers_memory(self, pids: list[int]) -> float:
        resident = {pid: _sizes(pid, "status").get("RssAnon", 0) for pid in pids}
        new = {pid: size for pid, size in resident.items() if pid not in self._shared}
        self._shared = new | {pid: size for pid, size in self._shared.items() if pid in resident}
        if self._shared and self._counts.is_due:
            pid = next(iter(self._shared))
            with self._counts:
                own = _sizes(pid, "smaps_rollup").get("Private_Dirty", 0)
            del self._shared[pid]
            self._shared[pid] = max(resident[pid] - own, 0)
        return sum(max(size - self._shared[pid], 0) for pid, size in resident.items())


def _sizes(pid: int, name: str) -> dict[str, float]:
    found = _SIZE.findall(read_proc(pid, name))
    return {field: int(size) / 1024 for field, size in found}
