"""The tables that an attempt's ranks write. One that another launch writes too is not read."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from ezpz.errors import EzpzError
from ezpz.metrics.series import Metrics
from ezpz.metrics.tables import MetricsFile
from ezpz.probe.ezpz_probe.files import claims_file
from ezpz.protocol.messages import Wrote

MOST_OF_OTHERS, CLAIMS_READ = 50, 256 << 10
# A shared file system is asked less often about a file that rests: after this share of its rest.
PATIENCE, LONGEST_PAUSE = 0.1, 30.0


class Tables:
    def __init__(self, run_folder: str, metrics: Metrics, on_shared: Callable[[str], None]) -> None:
        self._root, self._name = os.path.split(run_folder)
        self._metrics, self._on_shared = metrics, on_shared
        self._tables: dict[str, MetricsFile | None] = {}
        self._claims_size = 0
        self._times: dict[str, tuple[float, float]] = {}  # when each grew, and was looked at

    def add(self, event: Wrote) -> None:
        folder = os.path.dirname(event.path)
        # Many ranks may each write one, and the first rank's may be announced last.
        if event.path in self._tables or (event.rank and len(self._tables) >= MOST_OF_OTHERS):
            return
        with contextlib.suppress(OSError):
            # Otherwise it is on that node's own disk.
            if os.stat(folder).st_ino == event.folder:
                self._tables[event.path] = MetricsFile(
                    event.path, event.start or 0, event.rank, self._metrics
                )
                self._claims_size = 0

    def read(self, is_last: bool = False, only_the_end: bool = False) -> bool:
        """Read a block of each, and tell whether there is more."""
        has_more, now = False, time.monotonic()
        for table in filter(None, self._tables.values()):
            grew, looked = self._times.get(table.path, (now, 0.0))
            if is_last or now - looked >= min(PATIENCE * (looked - grew), LONGEST_PAUSE):
                before = table.position
                with contextlib.suppress(OSError):
                    has_more = table.read(only_the_end) or has_more
                self._times[table.path] = grew if table.position == before else now, now
        with contextlib.suppress(OSError):  # afterwards, as a claim comes before its first row
            self._drop_shared()
        return has_more

    def has_skipped(self, path: str) -> bool:
        table = self._tables.get(path)
        return bool(table and table.has_skipped)

    def _drop_shared(self) -> None:
        if not self._tables:
            return
        with open(claims_file(os.path.join(self._root, self._name)), "rb") as file:
            if (size := file.seek(0, os.SEEK_END)) == self._claims_size:
                return
            self._claims_size, _ = size, file.seek(max(size - CLAIMS_READ, 0))
            claims = [entry.partition("/")[::2] for entry in os.fsdecode(file.read()).split("\0")]
        ends = {name: at for at, (name, path) in enumerate(claims) if not path}
        ours = {path: at for at, (name, path) in enumerate(claims) if name == self._name}
        for name, path in claims:
            if name != self._name and self._tables.get(path):
                overlaps = (
                    ends[name] > ours.get(path, len(claims)) if name in ends else self._runs(name)
                )
                if overlaps:
                    self._tables[path] = None
                    if any(source == path for source, _ in self._metrics.by_name().values()):
                        self._on_shared(path)
                    self._metrics.forget(path)

    def _runs(self, name: str) -> bool:
        from ezpz.store.launch import Launch  # here, as it is slow to import and seldom needed

        with contextlib.suppress(EzpzError):
            return Launch(Path(self._root, name)).is_running()
        return False
