"""How much memory the job may use on this node, and whether a rank's grows. Sizes are in MiB."""

import itertools
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ezpz.common.processes import read_kernel_file

MOST_POINTS, FEWEST_POINTS, PARTS = 64, 12, 4
# Growth counts if it is at least this large, and if each part rises by this share of the mean.
SMALLEST_RISE, EVENNESS = 24, 0.5


class Room(NamedTuple):
    limit: int = 0  # 0 if it is not known
    is_jobs: bool = False  # else it is all that the node has
    used: int = 0  # of the limit, by all processes; 0 if only the ranks' own figures tell


class MemoryLimit:
    """The lowest of the control groups' limits, Slurm's, and the node's memory."""

    def __init__(self, environ: Mapping[str, str] = os.environ, root: str = "") -> None:
        self._root, self._meminfo = root, f"{root}/proc/meminfo"
        self._total = _field(read_kernel_file(self._meminfo), "MemTotal:") // 1024
        limits = [(limit, folder) for limit, folder in self._groups() if limit < self._total]
        self._limit, self._group = min(limits, default=(0, ""))
        asked = _asked_of_slurm(environ)
        if 0 < asked < (self._limit or self._total):
            self._limit, self._group = asked, ""

    def room(self) -> Room:
        if self._group:
            text = read_kernel_file(f"{self._group}/memory.stat")
            names = ("total_rss", "total_shmem") if "total_rss" in text else ("anon", "shmem")
            return Room(self._limit, True, sum(_field(text, name) for name in names) >> 20)
        if self._limit:
            return Room(self._limit, True)
        available = _field(read_kernel_file(self._meminfo), "MemAvailable:") // 1024
        return Room(self._total, False, self._total - available if available else 0)

    def _groups(self) -> list[tuple[int, str]]:
        """Return the limit and folder of our control group and those above, version 1 or 2."""
        text, found = read_kernel_file(f"{self._root}/proc/self/cgroup"), []
        for pattern, mount, name in (
            (r"(?m)^\d+:memory:(.*)", "/memory", "memory.limit_in_bytes"),
            (r"(?m)^0::(.*)", "", "memory.max"),
        ):
            for path in re.findall(pattern, text):
                parts = path.rstrip("/").split("/")
                for depth in range(len(parts)):
                    folder = f"{self._root}/sys/fs/cgroup{mount}{'/'.join(parts[: depth + 1])}"
                    if (limit := read_kernel_file(f"{folder}/{name}").strip()).isdecimal():
                        found.append((int(limit) >> 20, folder))
        return found


class Trend:
    """The lowest reading of each period. Periods double in length, so any run fits."""

    def __init__(self) -> None:
        self._points: list[tuple[float, float]] = []  # the size, and when it was read
        self._period, self._period_ends = 0.5, 0.0

    @property
    def seconds(self) -> float:
        return self._points[-1][1] - self._points[0][1] if self._points else 0

    def add(self, at: float, size: float) -> None:
        if at < self._period_ends:
            self._points[-1] = min(self._points[-1], (size, at))
            return
        if len(self._points) == MOST_POINTS:
            self._points = list(map(min, self._points[::2], self._points[1::2]))
            self._period = self.seconds / len(self._points)
        self._points.append((size, at))
        self._period_ends = at + self._period

    def growth(self) -> float:
        """Return MiB a minute if the rise is even, unlike a warm-up, a jump or a saw-tooth."""
        if len(self._points) < FEWEST_POINTS:
            return 0
        length = len(self._points) * 3 // 4 // PARTS
        latest = self._points[-length * PARTS :]
        floors = [min(latest[start : start + length]) for start in range(0, len(latest), length)]
        rises = [later[0] - earlier[0] for earlier, later in itertools.pairwise(floors)]
        if sum(rises) < SMALLEST_RISE or min(rises) < EVENNESS * sum(rises) / len(rises):
            return 0
        return 60 * sum(rises) / (floors[-1][1] - floors[0][1])


def _asked_of_slurm(environ: Mapping[str, str]) -> int:
    def number(name: str) -> int:
        return int(environ[name]) if environ.get(name, "").isdecimal() else 0

    return (
        number("SLURM_MEM_PER_NODE")
        or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
        or number("SLURM_MEM_PER_GPU") * number("SLURM_GPUS_ON_NODE")
    )


def _field(text: str, name: str) -> int:
    found = re.search(rf"(?m)^{name} +(\d+)", text)
    return int(found[1]) if found else 0
