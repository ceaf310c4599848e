"""A History's metrics folder, as far as a list of runs needs it: its facts, and its log's end.

`history/storage/` writes these files and reads whole logs. This needs no NumPy.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ezpz.common.files import METRICS_INFO, METRICS_LOG, read_whole
from ezpz.errors import EzpzError

VERSION = 1
FIELDS = dict.fromkeys(("command", "directory", "launch", "job"), str) | {
    "seconds": float,
    "pid": int,
}
# A metric that is logged rarely is looked for this far from the end, and no further.
BLOCK, FARTHEST = 16 << 10, 8 << 20
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class SavedMetrics(NamedTuple):
    folder: Path
    info: dict[str, Any]
    started: float
    attempt: int

    def last_written(self) -> float:
        with contextlib.suppress(OSError):
            return os.path.getmtime(self.folder / METRICS_LOG)
        return self.started

    def last_step(self) -> int | None:
        """For a program that gives no steps, the number of its last update."""
        rows = _latest_rows(self.folder / METRICS_LOG)
        steps = [row for row in rows if isinstance(row.get("step"), int)]
        if steps:
            return int(steps[0]["step"])
        return int(rows[0]["row"]) if rows else None

    def last_value(self, metric: str) -> float | None:
        """The mean over the ranks. A statistic such as `loss/max` is a metric too."""
        needle = json.dumps(metric).removesuffix('"').encode()
        for row in _rows_from_the_end(self.folder / METRICS_LOG, needle):
            values = row["metrics"] | (row.get("aggregated") or {})
            with contextlib.suppress(*_MALFORMED):
                return float(values.get(f"{metric}/mean", values.get(metric)))
        return None

    def latest_names(self) -> set[str]:
        rows = _latest_rows(self.folder / METRICS_LOG)
        return {name for row in rows for name in row["metrics"]}


def open_metrics(folder: Path) -> SavedMetrics:
    path = folder / METRICS_INFO
    try:
        info = json.loads(read_whole(path))
        if info["version"] > VERSION:
            raise EzpzError(f"{path} is from a newer ezpz", "upgrade ezpz to read it")
        if odd := [
            key for key, kind in FIELDS.items() if not isinstance(info.get(key, kind()), kind)
        ]:
            raise TypeError(odd[0])
        started = time.mktime(time.strptime(info["started"], "%Y-%m-%d-%H%M%S"))
        return SavedMetrics(folder, info, started, attempt=int(info.get("attempt", 0)))
    except (OSError, *_MALFORMED) as error:
        raise EzpzError(f"{path} is damaged: {error!r:.200}", "see the job's own output") from None


def _latest_rows(log: Path) -> list[dict[str, Any]]:
    return next(filter(None, (_rows(block) for block in _blocks(log))), [])


def _rows_from_the_end(log: Path, needle: bytes) -> Iterator[dict[str, Any]]:
    for block in _blocks(log):
        yield from _rows(block, needle)


def _rows(block: bytes, needle: bytes = b"") -> list[dict[str, Any]]:
    """The latest first. A late rank's line repeats an earlier row, so the order is the rows'."""
    rows = []
    for line in reversed(block.splitlines()) if needle in block else ():
        with contextlib.suppress(*_MALFORMED):  # a killed job leaves a cut line
            if needle in line:
                row = json.loads(line)
                if isinstance(row["row"], int) and isinstance(row["metrics"], dict):
                    rows.append(row | {"aggregated": dict(row.get("aggregated") or {})})
    return sorted(rows, key=lambda row: -row["row"])


def _blocks(log: Path) -> Iterator[bytes]:
    """Whole lines from the end backwards, in blocks that double in size."""
    with contextlib.suppress(OSError), open(log, "rb", buffering=0) as file:
        end = position = file.seek(0, os.SEEK_END)
        size, rest = BLOCK, b""
        while position and end - position < FARTHEST:
            size = min(size, position)
            position = file.seek(position - size)
            block = file.read(size) + rest
            rest, _, block = block.partition(b"\n") if position else (b"", b"", block)
            yield block
            size *= 2
