"""Where rows go. A sink has one method, `write(folder, rows, final)`, and may raise."""

import contextlib
import csv
import os
import socket
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ezpz.common.files import METRICS_LOG, replacing
from ezpz.extras import require
from ezpz.history.rows import Row
from ezpz.history.storage import jsonl
from ezpz.history.values import flatten
from ezpz.utils.tracking import live_wandb_run

LOG, CSV, TENSORBOARD = METRICS_LOG, "metrics.csv", "tensorboard"
# Seconds that a sink which cannot revise a row waits for late ranks.
LATE = 10.0
# How many rows are kept while they cannot be written.
MAX_UNWRITTEN = 100_000
ROWS_PER_WRITE = 1000
# The share of a core that may go to trying again while the disk is full.
RETRY_CPU_SHARE = 0.02


class Sink(Protocol):
    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        """Take rows, a few times a second. With `final`, nothing may be kept back."""


class Jsonl:
    """The log: a line for each row."""

    def __init__(self, run: str, path: Path | None, overwrite: bool) -> None:
        self._run, self._path, self._overwrite = run, path, overwrite

    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        if not rows:
            return
        path = self._path or folder / LOG
        path.parent.mkdir(parents=True, exist_ok=True)
        if self._overwrite:
            path.write_bytes(b"")
            self._overwrite = False
        with _undone_on_error(path), open(path, "a+b", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # a run died in mid-line
                file.write(b"\n")
            data = "".join(jsonl.encode(self._run, row) for row in rows).encode()
            while data:
                data = data[file.write(data) :]


@contextlib.contextmanager
def _undone_on_error(path: Path) -> Iterator[None]:
    """Cut the file back if the block fails, so that it never holds a part of a row."""
    size = path.stat().st_size if path.exists() else 0
    try:
        yield
    except OSError:
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        raise


class KeepUnwritten:
    """Wraps a sink that writes all of its rows or none: what the disk refuses is tried again."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._unwritten: list[Row] = []
        self._next_try = 0.0

    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        del self._unwritten[:-MAX_UNWRITTEN]
        self._unwritten += rows
        if time.monotonic() < self._next_try and not final:
            return
        # In pieces, so that a try on a full disk is cheap however much is waiting.
        while piece := self._unwritten[:ROWS_PER_WRITE]:
            del self._unwritten[:ROWS_PER_WRITE]
            began = time.thread_time()
            try:
                self._sink.write(folder, piece, final=False)
            except OSError:
                self._unwritten[:0] = piece
                self._next_try = time.monotonic() + (time.thread_time() - began) / RETRY_CPU_SHARE
                raise
        if final:
            self._sink.write(folder, [], final)


class WaitForAllRanks:
    """Wraps a sink that cannot revise a row: holds each until it is complete, or LATE is over."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._held: OrderedDict[int, tuple[float, Row]] = OrderedDict()

    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        usual = not self._held and all(row.complete for row in rows)
        ready = rows if usual else self._exchange(rows, final)
        if ready or final:
            self._sink.write(folder, ready, final)

    def _exchange(self, rows: Sequence[Row], final: bool) -> list[Row]:
        now = time.monotonic()
        for row in rows:
            due, earlier = self._held.get(row.number, (now + LATE, row))
            kept = row if row.metrics else replace(row, metrics=earlier.metrics)
            self._held[row.number] = due, kept
        ready = []
        for due, row in self._held.values():
            if not (final or row.complete or due <= now):
                break
            ready.append(row)
        for row in ready:
            del self._held[row.number]
        return ready


class Csv:
    """A line for each row. The file is written anew for a new column or a revised row."""

    def __init__(self) -> None:
        self._columns = ["row", "timestamp", "step"]
        self._last = -1
        self._revised = False

    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        path = folder / CSV
        lines = [self._cells(row) for row in rows]
        columns = list(dict.fromkeys([*self._columns, *(name for line in lines for name in line)]))
        for row in rows:
            self._revised |= row.number <= self._last
            self._last = max(self._last, row.number)
        if columns != self._columns or (final and self._revised):
            self._rewrite(path, columns, lines)
            self._columns, self._revised = columns, False
        elif lines:
            with _undone_on_error(path):
                self._put(path, "a", columns, lines)

    def _rewrite(self, path: Path, columns: list[str], lines: list[dict[str, Any]]) -> None:
        merged: dict[int, dict[str, Any]] = {}
        if path.exists():
            with open(path, newline="", encoding="utf-8") as file:
                lines = [*csv.DictReader(file), *lines]
        for line in lines:
            given = {name: cell for name, cell in line.items() if cell != ""}
            merged.setdefault(int(line["row"]), {}).update(given)
        with replacing(path) as temporary:
            self._put(Path(temporary), "w", columns, [merged[number] for number in sorted(merged)])

    @staticmethod
    def _put(path: Path, mode: str, columns: list[str], lines: list[dict[str, Any]]) -> None:
        with open(path, mode, newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            if not file.tell():
                writer.writeheader()
            writer.writerows(lines)

    @staticmethod
    def _cells(row: Row) -> dict[str, Any]:
        place = {"row": row.number, "timestamp": row.timestamp, "step": row.step}
        cells = dict(place)
        for name, value in {**row.aggregated(), **flatten(row.metrics)}.items():
            clash = name in place and (name != "step" or value != row.step)
            cells[f"metrics/{name}" if clash else _as_text(name)] = _as_text(value)
        return cells


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\0", "")
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


class TensorBoard:
    """An event for each row, through TensorBoard's own RecordWriter.

    torch's SummaryWriter makes an event for each number, which is over ten times slower. It also
    starts a thread, which Python 3.12 forbids at exit, and it keeps a file open that may move.
    """

    def __init__(self) -> None:
        self._events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
        self._records = require("tensorboard.summary.writer.record_writer", "tensorboard")
        self._name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"

    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        (folder / TENSORBOARD).mkdir(exist_ok=True)
        path = folder / TENSORBOARD / self._name
        with _undone_on_error(path), open(path, "ab") as file:
            writer = self._records.RecordWriter(file)
            if not file.tell():
                first = self._events.Event(wall_time=time.time(), file_version="brain.Event:2")
                writer.write(first.SerializeToString())
            for row in rows:
                writer.write(self._event(row).SerializeToString())

    def _event(self, row: Row) -> Any:
        step = row.number if row.step is None else row.step
        event = self._events.Event(wall_time=row.timestamp, step=step)
        for name, value in {**row.aggregated(), **flatten(row.metrics)}.items():
            if isinstance(value, int | float):
                event.summary.value.add(tag=name.encode(errors="replace"), simple_value=value)
            elif isinstance(value, str):
                entry = event.summary.value.add(tag=name.encode(errors="replace"))
                entry.metadata.plugin_data.plugin_name = "text"
                entry.tensor.dtype = "DT_STRING"
                entry.tensor.string_val.append(value.encode(errors="replace"))
        return event


class Tracker:
    """A user's object with `log(metrics, step=)`."""

    def __init__(self, tracker: Any) -> None:
        self._tracker = tracker

    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        for row in rows:
            self._tracker.log({**row.aggregated(), **row.metrics}, step=row.step)


class Wandb:
    """Logs to the live run.

    W&B's step only goes forward, and the program may log too. So `update` logs rank 0's values at
    once, and statistics, which come later, join a later call and have an x axis of their own.
    """

    AXIS = "history/step"

    def __init__(self) -> None:
        self._waiting: OrderedDict[int, Row] = OrderedDict()
        self._defined: set[tuple[int, str]] = set()
        self._last_step: int | None = None
        self._muted: set[str] = set()  # metrics last given with use_wandb=False

    def log(
        self,
        given: Mapping[Any, Any],
        metrics: dict[str, Any],
        step: int | None,
        commit: bool,
        wanted: bool,
    ) -> None:
        if not wanted:
            self._muted.update(metrics)
            return
        self._muted.difference_update(metrics)
        media = {
            str(key): value
            for key, value in given.items()
            if type(value).__module__.startswith("wandb.")
        }
        metrics = {**flatten(metrics), **media}
        if commit and self._waiting and (step is None or step != self._last_step):
            metrics = {**self._next_statistics(), **metrics}
            self._last_step = step
        # Given a step, W&B commits when the step moves on, so several calls can share it.
        live_wandb_run().log(metrics, step=step, commit=commit if step is None else None)

    def write(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        if not live_wandb_run():
            self._waiting.clear()
            return
        for row in rows:
            # One rank's statistics would only repeat what `log` has sent.
            statistics = {
                name: values
                for name, values in row.statistics.items()
                if values[-2:] != (1, 0) and name.partition("[")[0] not in self._muted
            }
            if statistics:
                self._waiting[row.number] = replace(row, statistics=statistics)
        while final and self._waiting:
            if self._last_step is not None:
                live_wandb_run().log({}, commit=True)
                self._last_step = None
            live_wandb_run().log(self._next_statistics())

    def _next_statistics(self) -> dict[str, float]:
        row = self._waiting.popitem(last=False)[1]
        run, aggregated = live_wandb_run(), row.aggregated()
        for name in aggregated:
            if (id(run), name) not in self._defined and "*" not in name:
                self._defined.add((id(run), name))
                run.define_metric(name, step_metric=self.AXIS)
        return {**aggregated, self.AXIS: row.number if row.step is None else row.step}


class Backend(NamedTuple):
    make_sink: Callable[[], Sink]  # called on rank 0 only
    description: str  # completes "could not write ..."
    file: str  # the file or folder that the sink makes in the metrics folder


# What `History(backends=...)` can name, besides W&B, which `update` also calls directly.
BACKENDS = {
    "csv": Backend(lambda: KeepUnwritten(Csv()), "the CSV file", CSV),
    "tensorboard": Backend(lambda: KeepUnwritten(TensorBoard()), "to TensorBoard", TENSORBOARD),
}
