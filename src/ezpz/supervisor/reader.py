"""Reads an attempt's metrics in a thread, on a budget of CPU."""

import functools
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from ezpz.common.secrets import redact
from ezpz.common.watching import Watching
from ezpz.protocol.messages import Wrote
from ezpz.supervisor.backlog import Backlog
from ezpz.supervisor.session import Session

if TYPE_CHECKING:
    from ezpz.metrics.printed import Printed

# Seconds of CPU that may be spent at once, and the share of a core that restores them: for the
# ranks whose metrics are kept, and for the others, which mostly repeat those.
BUDGETS = (2.0, 0.02), (0.1, 0.002)
OWNERS_BACKLOG, OTHERS_BACKLOG, MOST_OWNERS = 8 << 20, 1 << 20, 4
INTERVAL = 1.0
# After an attempt the reader catches up for the first, by the clock, as the node may be busy. It
# then reads the last lines, and only a file system that stalls takes the second for that.
LONGEST_END, GIVEN_UP_AFTER = 2.0, 10.0
# The reader lets go of the GIL this often, or the output thread would wait 5 ms at each call.
LINES_AT_ONCE = 32


class _Budget:
    def __init__(self, most: float, share: float) -> None:
        self._most = self._left = most
        self._share, self._at = share, time.monotonic()

    def spend_on(self, work: Callable[[], bool], has_time: Callable[[], bool]) -> None:
        """Call it for as long as it says that there is more, and the budget and the time last."""
        now, began = time.monotonic(), time.thread_time()
        self._left, self._at = min(self._left + (now - self._at) * self._share, self._most), now
        while time.thread_time() - began < self._left and work() and has_time():
            pass
        self._left -= time.thread_time() - began


class MetricsReader:
    """`on_output` is for the output thread, and the other public methods for the main one."""

    def __init__(self, session: Session) -> None:
        self._session, self._attempt = session, len(session.verdicts)
        self._owners, self._others = {0: Backlog(OWNERS_BACKLOG)}, Backlog(OTHERS_BACKLOG)
        self._new_tables: deque[Wrote] = deque()
        self._notes: dict[str, str] = {}
        self._is_over = threading.Event()
        self._catches_up_until = float("inf")
        self._thread: threading.Thread | None = None
        self._watching = Watching("the metrics", session.warn)
        self.step: tuple[int, float] | None = None  # the latest, and when it was read

    def on_output(self, rank: int, stream: int, text: bytes) -> None:
        self._owners.get(rank, self._others).add(rank, stream, text)

    def on_table(self, event: Wrote) -> None:
        self._new_tables.append(event)

    def note(self, topic: str, line: str, warning: str) -> None:
        """Keep a line for `ezpz runs`, and warn the first time. With no line, withdraw it."""
        if line and topic not in self._notes:
            self._session.warn(redact(warning))
        if line or topic in self._notes:
            self._notes = self._notes | {topic: redact(line)}

    def tend(self) -> None:
        """Start the thread once there is work, as many a launch prints nothing."""
        if not self._thread and (
            self._owners[0] or self._others or self._new_tables or self._notes
        ):
            self._thread = threading.Thread(target=self._run, name="ezpz-metrics", daemon=True)
            with self._watching:
                self._thread.start()

    def finish(self) -> None:
        self._catches_up_until = time.monotonic() + LONGEST_END
        self._is_over.set()
        self.tend()
        if self._thread and self._thread.is_alive():
            self._thread.join(GIVEN_UP_AFTER)

    def _run(self) -> None:
        with self._watching:
            # Here, so that launches start sooner.
            from ezpz.supervisor.metrics import AttemptMetrics

            metrics = AttemptMetrics(self._session, self._attempt, self.note)
            ours, others, files = (_Budget(*each) for each in (*BUDGETS, BUDGETS[0]))
            is_last = False
            while not is_last:
                if is_last := self._is_over.is_set():
                    ours, files = _Budget(LONGEST_END, 0), _Budget(LONGEST_END, 0)
                for backlog in (*self._owners.values(), self._others):
                    budget = others if backlog is self._others else ours
                    budget.spend_on(
                        functools.partial(self._read, backlog, metrics.printed), self._has_time
                    )
                    if is_last:
                        self._read_the_end(backlog, metrics.printed)
                self._choose_owners({0, *metrics.printed.owners.values()})
                while self._new_tables:
                    metrics.tables.add(self._new_tables.popleft())
                files.spend_on(functools.partial(metrics.tables.read, is_last), self._has_time)
                if is_last:
                    metrics.tables.read(is_last, only_the_end=True)
                metrics.review()
                has_skipped = any(each.has_skipped for each in self._owners.values())
                metrics.write(self._notes, has_skipped, is_last)
                self.step = metrics.step
                self._is_over.wait(INTERVAL)

    def _has_time(self) -> bool:
        return time.monotonic() < self._catches_up_until

    def _choose_owners(self, ranks: set[int]) -> None:
        chosen = sorted(ranks)[:MOST_OWNERS]
        self._owners = {rank: self._owners.get(rank, Backlog(OWNERS_BACKLOG)) for rank in chosen}

    def _read(self, backlog: Backlog, printed: "Printed") -> bool:
        rank, lines = backlog.take()
        for number, line in enumerate(lines, 1):
            if line:
                printed.read(line, rank)
            if not number % LINES_AT_ONCE:
                time.sleep(0)
        return bool(backlog)

    def _read_the_end(self, backlog: Backlog, printed: "Printed") -> None:
        """Read the last lines whatever the budget, so that the last values are right."""
        backlog.keep_latest(1 << 16)
        while self._read(backlog, printed):
            pass
        for rank, line in backlog.unfinished():
            printed.read(line, rank)
