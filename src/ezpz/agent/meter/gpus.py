"""Each GPU's use and memory, from the vendor's tool. One agent on each node asks.

A shell runs the tool whenever it is sent a line. So the agent loads no driver, and a tool that
hangs, or lies on a stalled file system, only stops the figures.
"""

import contextlib
import os
import time
from collections.abc import Mapping

from ezpz.agent.meter.processes import cpu_seconds
from ezpz.cluster import gpu_tools
from ezpz.cluster.devices import MASKS
from ezpz.protocol.messages import Gpu

_END = "ezpz-end"
_SCRIPT = f"""trap '' HUP USR1 USR2
while read -r tool; do $tool </dev/null; echo; echo {_END}; done
"""
SHORTEST_PAUSE, SHARE_FOR_EACH_RANK = 3.0, 0.001
# A tool that waits for the driver may hold up the ranks, so it rests this many times as long.
REST_FACTOR, LONGEST_REST = 9, 300.0
STALE_AFTER = 30.0  # without an answer
LONGEST_ANSWER = 1 << 16


class GpuMonitor:
    def __init__(self, count: int, local_ranks: int, environ: Mapping[str, str]) -> None:
        """Fork the shell, before any thread starts. The job has `count` GPUs on this node."""
        self.gpus: tuple[Gpu, ...] = ()
        self._count, self._environ = count, environ
        self._commands = gpu_tools.commands(environ)
        self._misses = 0  # answers without a table, before the first with one
        self._has_table = self._is_training = False
        self._share = SHARE_FOR_EACH_RANK * local_ranks
        self._sums: dict[tuple[str, ...], Gpu] = {}
        self._unread, self._cpu = b"", 0.0
        self._asked_at: float | None = None
        self._next_request = self._waited = 0.0
        # xpu-smi obeys a mask, but takes its tiles for cards.
        unmasked = {name: value for name, value in environ.items() if name not in MASKS}
        (requests, self._requests), (self._answers, answers) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            try:
                nothing = os.open(os.devnull, os.O_WRONLY)
                for source, target in ((requests, 0), (answers, 1), (nothing, 2)):
                    os.dup2(source, target)
                os.closerange(3, 256)  # MPI's descriptors are the rank's
                os.execve("/bin/sh", ["ezpz-gpus", "-c", _SCRIPT], unmasked)
            finally:
                os._exit(1)
        self.shell = pid
        os.close(requests)
        os.close(answers)
        os.set_blocking(self._answers, False)

    def poll(self, is_training: bool) -> None:
        """Take the answer if it is there, and ask again when that is due. It never waits."""
        if is_training and not self._is_training:
            self._keep({names: _after_start_up(gpu) for names, gpu in self._sums.items()})
        self._is_training = is_training
        now = time.monotonic()
        vendor, command = self._commands[self._misses % len(self._commands)]
        with contextlib.suppress(OSError):  # no answer yet
            if self._asked_at is None and now >= self._next_request:
                self._asked_at, self._waited = now, 0
                os.write(self._requests, f"{command}\n".encode())
            self._unread = (self._unread + os.read(self._answers, LONGEST_ANSWER))[-LONGEST_ANSWER:]
        if self._asked_at is None:
            return
        if _END.encode() in self._unread:
            listed = gpu_tools.read_table(self._unread.decode(errors="replace"))
            self._add(gpu_tools.own_gpus(vendor, listed, self._count, self._environ))
            self._has_table |= bool(listed)
            self._misses += not self._has_table
            self._next_request = self._asked_at + self._pause()
            self._unread, self._asked_at = b"", None
        else:
            self._waited = now - self._asked_at
            if self._waited > STALE_AFTER:
                self._add([])

    def _pause(self) -> float:
        """Return the seconds from the last request to the next."""
        cost = cpu_seconds(self.shell) - self._cpu
        self._cpu += cost
        if not self._has_table:  # each command at once; after that, ever more seldom
            return self._misses // len(self._commands) * STALE_AFTER
        rest = min(REST_FACTOR * self._waited, LONGEST_REST)
        return max(SHORTEST_PAUSE, cost / self._share, self._waited + rest)

    def _add(self, latest: list[gpu_tools.Figures]) -> None:
        sums = {names: gpu._replace(use=-1, memory=-1) for names, gpu in self._sums.items()}
        for names, use, memory, total in latest:
            gpu = sums.get(names, Gpu())
            sums[names] = gpu._replace(
                use=round(use),
                memory=round(memory),
                readings=gpu.readings + (use >= 0),
                summed_use=gpu.summed_use + round(max(use, 0)),
                peak=max(gpu.peak, round(memory)),
                total=round(total),
                first=gpu.first if gpu.first >= 0 else round(memory),
            )
        self._keep(sums)

    def _keep(self, sums: dict[tuple[str, ...], Gpu]) -> None:
        self._sums, self.gpus = sums, tuple(sums.values())


def _after_start_up(gpu: Gpu) -> Gpu:
    """Set the sums so far aside, so that the mean use is that of the steps."""
    return gpu._replace(
        readings=0,
        summed_use=0,
        early_readings=gpu.early_readings + gpu.readings,
        early_use=gpu.early_use + gpu.summed_use,
    )
