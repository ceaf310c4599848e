"""Metrics from a CSV, JSON Lines or TensorBoard file, as a rank writes it."""

import contextlib
import csv
import functools
import json
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from ezpz.metrics import names, tensorboard
from ezpz.metrics.series import Metrics, MetricSeries, axis_of

# A longer line or record is passed over. A file with no metric in so many bytes is data, or a log.
BLOCK, GIVEN_UP_AFTER = 1 << 16, 1 << 20
# Rows with no step or epoch may be one for each sample, unless the file has such a name.
_NAMED_FOR_METRICS = re.compile(r"metric|log|hist|summary|progress|stats|loss|train|result|scalar")
_PHASE_COLUMNS = ("mode", "split", "phase", "stage", "set")
_VARIANTS = names.VARIANT.split("|")
_WRAPPED = re.compile(r"(?:tensor|np\.\w+)\(([^,]*)(?:, \w+=.*)?\)")


class MetricsFile:
    def __init__(self, path: str, start: int, rank: int, metrics: Metrics) -> None:
        """The first `start` bytes are an earlier run's."""
        self.path, self._rank, self._metrics = path, rank, metrics
        self.position = self._start = start
        self._seen = b""  # the bytes before `position`, which change if the file is written anew
        self._columns: list[str] = []
        self._delimiter = ","
        self._first_variants: dict[str, str] = {}
        self._has_metrics = self.has_skipped = False
        self._name = os.path.basename(path).lower()
        self.is_events, self._phase = "tfevents" in self._name, _phase_of(path)

    def read(self, only_the_end: bool = False) -> bool:
        """Read one more block, or the last, and tell whether there may be another."""
        if (
            not self._has_metrics
            and self.position > self._start + GIVEN_UP_AFTER
            and not self.is_events
        ):
            return False
        # A pipe must not keep us waiting, and refuses to seek.
        with open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not (size := file.seek(0, os.SEEK_END)):  # it may be about to be written anew
                return False
            if size < self.position or (self._seen and self._before(file) != self._seen):
                self.position = self._start = 0
                self._columns = []
                self._metrics.forget(self.path)
            before, first = self.position, max(size - BLOCK if only_the_end else 0, self.position)
            self.has_skipped |= first > before
            if self.is_events:
                self._read_events(file, first, size)
            else:
                if first > before:
                    self.position = file.seek(first) + len(file.readline(BLOCK))
                self._read_lines(file)
            self._seen = self._before(file)
        return before < self.position < size

    def _before(self, file: BinaryIO) -> bytes:
        return os.pread(file.fileno(), min(self.position, 256), max(self.position - 256, 0))

    def _read_events(self, file: BinaryIO, first: int, size: int) -> None:
        """Read a block from the record at `first`. Only its forerunners tell where one begins."""
        until, _ = first + BLOCK, file.seek(self.position)
        while (
            self.position < until
            and len(header := file.read(tensorboard.HEADER)) == tensorboard.HEADER
        ):
            if self.position + (length := tensorboard.record_size(header)) > size:
                return
            if length <= BLOCK and self.position >= first:
                with contextlib.suppress(ValueError, IndexError):
                    event = file.read(length - tensorboard.HEADER - tensorboard.FOOTER)
                    for step, tag, value in tensorboard.scalars(event):
                        self._add(tag, self._phase, None, step, value)
            self.position = file.seek(self.position + length)

    def _read_lines(self, file: BinaryIO) -> None:
        is_csv = self._name.endswith((".csv", ".tsv"))
        if is_csv and not self._columns:
            file.seek(0)
            if not (header := file.readline(BLOCK)).endswith(b"\n"):
                return
            text = header.decode("utf-8-sig", "replace")
            self._delimiter = max(",\t;", key=text.count)
            self._columns = [
                name.strip() for name in next(csv.reader([text], delimiter=self._delimiter))
            ]
        file.seek(self.position)
        block = file.read(BLOCK)
        # An unfinished line may end within a number.
        block = block[: block.rfind(b"\n") + 1] if b"\n" in block or len(block) < BLOCK else block
        self.position += len(block)
        for line in block.decode(errors="replace").split("\n")[:-1]:
            with contextlib.suppress(ValueError, RecursionError, OverflowError, csv.Error):
                if is_csv:
                    cells = next(csv.reader([line], delimiter=self._delimiter))
                    self._add_row(dict(zip(self._columns, cells, strict=True)))
                elif line.startswith("{"):
                    self._add_row(dict(_flat(json.loads(line))))

    def _add_row(self, row: dict[str, Any]) -> None:
        numbers = {
            name: value for name, cell in row.items() if (value := _number(cell)) is not None
        }
        epoch, step, batch = map(numbers.get, _counters(tuple(numbers)))
        step = batch if step is None and epoch is not None else step
        if epoch is None and step is None:
            has_result = any(names.RESULT.fullmatch(name.lower()) for name in numbers)
            if not (has_result and _NAMED_FOR_METRICS.search(self._name)):
                return
        phase = next(
            (str(row[name]).lower() for name in _PHASE_COLUMNS if name in row), self._phase
        )
        variant = "/".join(row[name] for name in _VARIANTS if isinstance(row.get(name), str))
        # The first head or task of each phase keeps the plain names.
        prefix = "" if self._first_variants.setdefault(phase, variant) == variant else f"{variant}/"
        for name, value in numbers.items():
            self._add(
                prefix + name if prefix and not _is_counter(name) else name,
                phase,
                epoch,
                None if step is None else int(step),
                value,
            )

    def _add(
        self, name: str, phase: str, epoch: float | None, step: int | None, value: float
    ) -> None:
        key = self.path, axis_of(epoch, step), names.with_phase(name, phase, "/") if phase else name
        if not (series := self._metrics.series.get(key)):
            plain = key[2].lower().replace(" ", "_")
            if _is_counter(name) or names.NO_METRIC.fullmatch(plain):
                return
            is_sure = self.is_events or names.is_sure(plain, value)
            series = self._metrics.admit(key, MetricSeries(is_sure, self._rank))
        if series:
            self._has_metrics = True
            series.add(epoch, step, value)


def _is_counter(name: str) -> bool:
    return bool(names.STEP.fullmatch(name.lower()) or names.EPOCH.fullmatch(name.lower()))


def _phase_of(path: str) -> str:
    """Return `val` for val.csv, or for a file in the folder val beside a folder train."""
    folder, name = path.lower().split("/")[-2:]
    if found := re.match(rf"({names.EVALUATION})(?![a-z])", name):
        return found[1]
    above = os.path.dirname(os.path.dirname(path))
    is_pair = re.fullmatch(names.EVALUATION, folder) and os.path.isdir(f"{above}/train")
    return folder if is_pair else ""


def _flat(row: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if not isinstance(value, dict):
            yield above + name, value
        elif name not in ("config", "args", "hparams", "params"):
            yield from _flat(value, "" if name in ("metrics", "data") else f"{above}{name}/")


@functools.lru_cache(100)
def _counters(columns: tuple[str, ...]) -> list[str]:
    """Return the columns of the epoch, the step and the batch, or a name that none has."""
    return [
        next((name for name in columns if counter.fullmatch(name.lower())), "\0")
        for counter in (names.EPOCH, names.STEP, names.BATCH)
    ]


def _number(cell: object) -> float | None:
    if type(cell) is str and cell.endswith(")") and (wrapped := _WRAPPED.fullmatch(cell)):
        cell = wrapped[1]
    try:
        return (
            float(cell)
            if cell != "" and isinstance(cell, str | int | float) and type(cell) is not bool
            else None
        )
    except ValueError:
        return None
