"""Each GPU's use and memory, from the vendor's tool. One agent on each node asks.

A shell runs the tool whenever it is sent a line. So the agent loads no driver, and a tool that
hangs, or lies on a stalled file system, only stops the figures.
"""

import contextlib
import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from ezpz.agent.meter.processes import cpu_seconds
from ezpz.cluster.devices import CUDA, HIP, ROCR
from ezpz.protocol.messages import Gpu

_END = "ezpz-end"
# Intel's tool needs a first round to compare its counters with.
_SCRIPT = f"""trap '' HUP USR1 USR2
has() {{ [ "${{GPU_TYPE:-$1}}" = "$1" ] && command -v "$2" >/dev/null; }}
if has NVIDIA nvidia-smi; then
  set -- nvidia-smi --query-gpu=index,uuid,utilization.gpu,memory.used,memory.total --format=csv
elif has AMD rocm-smi; then
  set -- rocm-smi --showuse --showmeminfo vram --csv
elif has INTEL xpu-smi; then
  set -- xpu-smi dump -d -1 -m 0,18 -n 2
else
  exit
fi
while read -r _; do "$@" </dev/null; echo; echo {_END}; done
"""
# For each figure, the headings of the three tools' columns, with what turns them into % or MiB.
_COLUMNS: dict[str, dict[str, float]] = {
    "use": {"utilization.gpu [%]": 1, "GPU use (%)": 1, "GPU Utilization (%)": 1},
    "memory": {
        "memory.used [MiB]": 1,
        "VRAM Total Used Memory (B)": 2**-20,
        "GPU Memory Used (MiB)": 1,
    },
    "total": {"memory.total [MiB]": 1, "VRAM Total Memory (B)": 2**-20},
}
_NUMBERS = ("index", "device", "DeviceId")
SHORTEST_PAUSE, SHARE_FOR_EACH_RANK = 3.0, 0.001
STALE_AFTER = 30.0  # without an answer
LONGEST_ANSWER = 1 << 16


class Figures(NamedTuple):
    """One GPU's reading. -1 is unknown, such as the use of a GPU that MIG has divided."""

    names: tuple[str, ...]  # as a mask may name it
    use: float
    memory: float
    total: float


def read_table(text: str) -> list[Figures]:
    """Read the CSV of any of the tools. Warnings may stand around it."""
    headings: list[str] = []
    found: dict[str, Figures] = {}
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if any(name in cells for name in _NUMBERS):
            headings = cells
        elif headings and len(cells) == len(headings):
            row = dict(zip(headings, cells, strict=True))
            number = next(row[name] for name in _NUMBERS if name in row).removeprefix("card")
            if number.isdecimal():
                figures = (_figure(row, columns) for columns in _COLUMNS.values())
                found[number] = Figures((number, row.get("uuid", "")), *figures)
    return list(found.values())


def _figure(row: dict[str, str], columns: dict[str, float]) -> float:
    for heading, unit in columns.items():
        if number := re.match(r"\d+(?:\.\d+)?", row.get(heading, "")):
            return float(number[0]) * unit
    return -1


def own_gpus(listed: list[Figures], count: int, environ: Mapping[str, str]) -> list[Figures]:
    """Pick the job's GPUs, or none if in doubt. The tools ignore masks, and list others' too."""
    if len(listed) <= count:
        return listed
    # AMD's other masks count within ROCR's.
    given = [environ[name] for name in (ROCR, HIP, CUDA) if name in environ]
    if len({mask.count(",") for mask in given}) != 1:
        return []
    named = [gpu for gpu in listed if set(filter(None, gpu.names)) & set(given[0].split(","))]
    return named if len(named) <= count else []


class GpuMonitor:
    def __init__(self, count: int, local_ranks: int, environ: Mapping[str, str]) -> None:
        """Fork the shell, before any thread starts. The job has `count` GPUs on this node."""
        self.gpus: tuple[Gpu, ...] = ()
        self._count, self._environ = count, environ
        self._share = SHARE_FOR_EACH_RANK * local_ranks
        self._sums: dict[tuple[str, ...], Gpu] = {}
        self._unread, self._cpu = b"", 0.0
        self._asked_at: float | None = None
        self._next_request = 0.0
        (requests, self._requests), (self._answers, answers) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            try:
                nothing = os.open(os.devnull, os.O_WRONLY)
                for source, target in ((requests, 0), (answers, 1), (nothing, 2)):
                    os.dup2(source, target)
                os.closerange(3, 256)  # MPI's descriptors are the rank's
                os.execve("/bin/sh", ["ezpz-gpus", "-c", _SCRIPT], environ)
            finally:
                os._exit(1)
        self.shell = pid
        os.close(requests)
        os.close(answers)
        os.set_blocking(self._answers, False)

    def poll(self) -> None:
        """Take the answer if it is there, and ask again when that is due. It never waits."""
        now = time.monotonic()
        with contextlib.suppress(OSError):  # no answer yet; or no tool, and the shell has ended
            if self._asked_at is None and now >= self._next_request:
                self._asked_at = now
                os.write(self._requests, b"\n")
            self._unread = (self._unread + os.read(self._answers, LONGEST_ANSWER))[-LONGEST_ANSWER:]
        if self._asked_at is None:
            return
        if _END.encode() in self._unread:
            listed = read_table(self._unread.decode(errors="replace"))
            self._add(own_gpus(listed, self._count, self._environ))
            cost = cpu_seconds(self.shell) - self._cpu
            self._cpu += cost
            self._next_request = self._asked_at + max(SHORTEST_PAUSE, cost / self._share)
            self._unread, self._asked_at = b"", None
        elif now > self._asked_at + STALE_AFTER:
            self._add([])

    def _add(self, latest: list[Figures]) -> None:
        sums = {names: gpu._replace(use=-1, memory=-1) for names, gpu in self._sums.items()}
        for names, use, memory, total in latest:
            gpu = sums.get(names, Gpu())
            sums[names] = Gpu(
                use=round(use),
                memory=round(memory),
                readings=gpu.readings + (use >= 0),
                summed_use=gpu.summed_use + round(max(use, 0)),
                peak=max(gpu.peak, round(memory)),
                total=round(total),
            )
        self._sums, self.gpus = sums, tuple(sums.values())
