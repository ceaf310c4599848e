"""What the background thread knows of one History."""

import time
from collections import deque
from collections.abc import Iterator

from ezpz.history.storage.folder import MetricsFolder
from ezpz.history.sync.merge import Merger
from ezpz.history.sync.steps import Record, StepCounter, Update, measurements


class Recorder:
    def __init__(self, name: str, folder: MetricsFolder, shared: bool) -> None:
        self.name = name  # the same on every rank
        self.folder = folder
        self.shared = shared  # whether other ranks take part
        self.queue: deque[Update] = deque()  # the training thread appends to this
        self.finalized = False  # reset by the next update
        self.merger = Merger()
        self.sites: dict[str, set[str]] = {}  # the metrics that rank 0 gave at each call site
        self._counter = StepCounter()

    def drain(self) -> Iterator[tuple[Record, Update]]:
        for _ in range(len(self.queue)):
            update = self.queue.popleft()
            yield self._counter.place(update), update

    def merge_own(self, world_size: int) -> None:
        merger = self.merger
        merger.world_size = world_size if self.shared else 1
        merger.now, merger.timestamp = time.monotonic(), time.time()
        layouts = set()
        for record, update in self.drain():
            merger.add(0, record, update)
            layouts.add((record.site, record.names))
        for site, names in layouts if self.shared else ():
            self.sites.setdefault(site, set()).update(measurements(names))

    def write(self, final: bool) -> None:
        rows = self.merger.take(final)
        if not self.shared:
            for row in rows:
                row.statistics = {}
        self.folder.write(rows, final)
