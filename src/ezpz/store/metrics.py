"""A History's metrics folder, as far as a list of runs needs it: its facts, and its log's end.

`history/storage/` writes these files and reads whole logs. This needs no NumPy.
"""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ezpz.common.files import METRICS_INFO, METRICS_LOG
from ezpz.errors import EzpzError
from ezpz.store import records
from ezpz.store.launch import changed_at

# A metric that is logged rarely is looked for this far from the end, and no further.
BLOCK, FARTHEST = 16 << 10, 8 << 20


class MetricsInfo(NamedTuple):
    """The part of run_info.json that is read here."""

    started: str
    run: str = ""
    command: str = ""
    directory: str = ""
    launch: str = ""  # its run folder
    attempt: str | int = 0
    job: str = ""
    host: str = ""
    pid: int = 0
    seconds: float | None = None
    config: object = None


class SavedMetrics(NamedTuple):
    folder: Path
    info: MetricsInfo
    started: float
    attempt: int

    def seconds(self) -> float:
        until_now = max(self.last_written() - self.started, 0)
        return until_now if self.info.seconds is None else self.info.seconds

    def last_written(self) -> float:
        return changed_at(self.folder / METRICS_LOG) or self.started

    def last_step(self) -> int | None:
        """Return the last step; for a program that gives none, the number of its last update."""
        rows = _latest_rows(self.folder / METRICS_LOG)
        steps = [row for row in rows if isinstance(row.get("step"), int)]
        if steps:
            return int(steps[0]["step"])
        return int(rows[0]["row"]) if rows else None

    def last_value(self, metric: str) -> float | None:
        """Return the last mean over the ranks. A statistic such as `loss/max` is a metric too."""
        return next(self._values(metric, FARTHEST), None)

    def extremes(self, metric: str) -> list[float]:
        """Return the lowest and the highest finite mean, if any. This reads the whole log."""
        lowest, highest = math.inf, -math.inf
        for value in filter(math.isfinite, self._values(metric, math.inf)):
            lowest, highest = min(lowest, value), max(highest, value)
        return [lowest, highest] if lowest <= highest else []

    def _values(self, metric: str, farthest: float) -> Iterator[float]:
        """Yield them from the end. Of a row that a late rank revised, only the revision counts."""
        needle, seen = json.dumps(metric).removesuffix('"').encode(), set()
        for block in _blocks(self.folder / METRICS_LOG, farthest):
            for row in _rows(block, needle):
                values = row["metrics"] | (row.get("aggregated") or {})
                with contextlib.suppress(*records.MALFORMED):
                    value = float(values.get(f"{metric}/mean", values.get(metric)))
                    if row["row"] not in seen:
                        seen.add(row["row"])
                        yield value

    def latest_names(self) -> set[str]:
        rows = _latest_rows(self.folder / METRICS_LOG)
        return {name for row in rows for name in row["metrics"]}


def open_metrics(folder: Path) -> SavedMetrics:
    def make(content: dict[str, Any]) -> SavedMetrics:
        info = records.typed(MetricsInfo, content)
        started = time.mktime(time.strptime(info.started, "%Y-%m-%d-%H%M%S"))
        return SavedMetrics(folder, info, started, int(info.attempt))

    if not (metrics := records.load(folder / METRICS_INFO, make, version="version")):
        raise EzpzError(f"{folder} has no {METRICS_INFO}", "name the folder of a History")
    return metrics


def _latest_rows(log: Path) -> list[dict[str, Any]]:
    return next(filter(None, (_rows(block) for block in _blocks(log))), [])


def _rows(block: bytes, needle: bytes = b"") -> list[dict[str, Any]]:
    """Parse rows, the latest first by number: a late rank's line repeats an earlier row."""
    rows = []
    for line in reversed(block.splitlines()) if needle in block else ():
        with contextlib.suppress(*records.MALFORMED):  # a killed job leaves a cut line
            if needle in line:
                row = json.loads(line)
                if isinstance(row["row"], int) and isinstance(row["metrics"], dict):
                    rows.append(row | {"aggregated": dict(row.get("aggregated") or {})})
    return sorted(rows, key=lambda row: -row["row"])


def _blocks(log: Path, farthest: float = FARTHEST) -> Iterator[bytes]:
    """Yield whole lines from the end backwards, in blocks that double in size."""
    with contextlib.suppress(OSError), open(log, "rb", buffering=0) as file:
        end = position = file.seek(0, os.SEEK_END)
        size, rest = BLOCK, b""
        while position and end - position < farthest:
            size = min(size, position)
            position = file.seek(position - size)
            block = file.read(size) + rest
            rest, _, block = block.partition(b"\n") if position else (b"", b"", block)
            yield block
            size = min(2 * size, FARTHEST)
