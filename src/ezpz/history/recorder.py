"""What the background thread knows of one History."""

import time
from collections import deque
from collections.abc import Iterator

from ezpz.history.merge import Merger
from ezpz.history.output import Output
from ezpz.history.steps import Clock, Record, Update, subjects


class Recorder:
    def __init__(self, name: str, output: Output, shared: bool) -> None:
        self.name = name  # the same on every rank
        self.output = output
        self.shared = shared  # whether other ranks take part
        self.queue: deque[Update] = deque()  # all that the training thread touches
        self.finalized = False  # and not updated since
        self.merger = Merger()
        self.sites: dict[str, set[str]] = {}  # where rank 0 has given which metrics
        self._clock = Clock()

    def drain(self) -> Iterator[tuple[Record, Update]]:
        for _ in range(len(self.queue)):
            update = self.queue.popleft()
            yield self._clock.place(update), update

    def merge_own(self, world_size: int) -> None:
        merger = self.merger
        merger.world_size = world_size if self.shared else 1
        merger.now, merger.timestamp = time.monotonic(), time.time()
        layouts = set()
        for record, update in self.drain():
            merger.add(0, record, update)
            layouts.add((record.site, record.names))
        for site, names in layouts if self.shared else ():
            self.sites.setdefault(site, set()).update(subjects(names))

    def write(self, final: bool) -> None:
        rows = self.merger.take(final)
        if not self.shared:
            for row in rows:
                row.statistics = {}
        self.output.write(rows, final)
