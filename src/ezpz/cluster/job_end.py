"""When the job's time is up. A suspension moves that, and so may the site's staff."""

import contextlib
import os
import time

from ezpz.errors import EzpzError

# The launch sets both to the scheduler's word. If they differ, the user has named an end.
END, SCHEDULERS_END = "EZPZ_JOB_END", "EZPZ_JOB_END_AT_LAUNCH"
# Sites limit how often the scheduler may be asked. A shorter pause than this is no suspension.
ASK_INTERVAL, SHORTEST_PAUSE = 60.0, 10.0


def ask_for_end() -> float:
    """The scheduler's word now, in seconds since 1970; 0 if it has none."""
    from ezpz.cluster.library import ask

    with contextlib.suppress(EzpzError, OSError, ValueError):
        return float(ask("end").text("end"))
    return 0


class JobEnd:
    """As one rank knows it."""

    def __init__(self) -> None:
        self.moved = 0  # seconds, since the launch began
        self._last_look, self._last_gap = time.monotonic(), 0.0
        self._asked_at = -ASK_INTERVAL

    @property
    def may_move(self) -> bool:
        is_ours = os.environ.get(END, "") == os.environ.get(SCHEDULERS_END, "")
        return is_ours and bool(os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID"))

    def seconds_left(self, may_ask: bool, needed: float = 0) -> float | None:
        """It asks after an unusual pause, and before it says that less than `needed` is left."""
        now = time.monotonic()
        gap, self._last_look = now - self._last_look, now
        has_paused, self._last_gap = gap > max(SHORTEST_PAUSE, 3 * self._last_gap), gap
        if not (end := _end_at_launch()):
            return None
        is_due = has_paused and now > self._asked_at + ASK_INTERVAL
        is_short = needed and end + self.moved - time.time() < needed
        if may_ask and self.may_move and (is_due or is_short):
            self._asked_at = now
            self.moved = int((ask_for_end() or end + self.moved) - end)
        return max(end + self.moved - time.time(), 0.0)


def _end_at_launch() -> float:
    for name in (END, "SLURM_JOB_END_TIME"):
        end = os.environ.get(name, "")
        if end.replace(".", "", 1).isdecimal() and float(end):
            return float(end)
    return 0
