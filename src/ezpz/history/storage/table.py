"""A whole run in columns: what `finalize` and `ezpz plot` draw from."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ezpz.history.rows import STATISTICS, Row
from ezpz.history.values import is_counter, numbers_in

Floats = NDArray[np.float64]


@dataclass
class Series:
    name: str
    axis: str  # what x counts: "step" or "update"
    x: Floats
    mean: Floats
    min: Floats
    max: Floats
    std: Floats
    ranks: Floats
    max_rank: Floats
    crash: str = ""  # how its run ended, if that was a crash


class Table:
    def __init__(self) -> None:
        self._own: dict[str, tuple[array[int], list[Any]]] = defaultdict(lambda: (array("q"), []))
        # For each metric, line after line of: row, step, then STATISTICS.
        self._statistics: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._aggregated = False
        self.first_time, self._last_time = math.inf, -math.inf

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            place = row.number, math.nan if row.step is None else row.step
            for name, value in row.metrics.items():
                numbers, values = self._own[name]
                numbers.append(row.number)
                values.append(value)
            self._aggregated |= bool(row.statistics)
            for name, statistics in (row.statistics or _statistics_of_one_rank(row)).items():
                self._statistics[name].fromlist([*place, *statistics])
        if rows:
            self.first_time = min(self.first_time, rows[0].timestamp)
            self._last_time = max(self._last_time, rows[-1].timestamp)

    def measured(self) -> set[str]:
        return {name for name in self._statistics if not is_counter(name)}

    def continue_with(self, later: "Table") -> None:
        """Add the statistics of a later start of the same run. Of a repeated step, its own stay."""
        offset = max((self._columns(name)[0].max() + 1 for name in self._statistics), default=0)
        for name in later._statistics:
            added = later._columns(name)
            added[0] += offset
            if name in self._statistics:
                own = self._columns(name)
                # Steps that start again with each epoch are not repeated ones.
                if _are_in_order(own[1]) and _are_in_order(added[1]):
                    own = own[:, ~np.isin(own[1], added[1])]
                    added = np.hstack([own, added])
                    added = added[:, np.argsort(added[1], kind="stable")]
                    added[0].sort()  # since rows are drawn in the order of their numbers
                else:
                    added = np.hstack([own, added])
            self._statistics[name] = array("d", added.T.tobytes())

    def seconds(self) -> float:
        return max(0.0, self._last_time - self.first_time)

    def _columns(self, name: str) -> Floats:
        """Return the latest version of each row, sorted by step if steps are unique."""
        lines = np.array(self._statistics[name]).reshape(-1, 2 + len(STATISTICS))[::-1]
        lines = lines[np.unique(lines[:, 0], return_index=True)[1]]
        if len(np.unique(lines[:, 1])) == len(lines):
            lines = lines[np.argsort(lines[:, 1], kind="stable")]
        return lines.T

    def first_row(self, warmup: float) -> float:
        """Return where the warm-up ends: a count or share of the most frequent metric's steps."""
        if not warmup or not self._statistics:
            return 0
        names = [name for name in self._statistics if not is_counter(name)] or self._statistics
        rows = self._columns(max(names, key=lambda name: len(self._statistics[name])))[0]
        count = steps_to_drop(warmup, len(rows))
        return float(rows[count:].min(initial=math.inf)) if count else 0

    def series(self, first_row: float = 0) -> dict[str, Series]:
        found = {}
        for name in self._statistics:
            columns = self._columns(name)
            rows, steps, *statistics = columns[:, columns[0] >= first_row]
            axis, x = ("step", steps) if _are_in_order(steps) else ("update", rows)
            if len(rows):
                found[name] = Series(name, axis, x, *statistics)
        return found

    def statistics(self, first_row: float = 0) -> dict[str, list[Any]]:
        lists = {}
        for name, series in self.series(first_row).items() if self._aggregated else ():
            for what in STATISTICS:
                values = getattr(series, what)
                lists[f"{name}/{what}"] = (
                    values.astype(int) if "rank" in what else values
                ).tolist()
        return lists

    def own(self, first_row: float = 0) -> dict[str, list[Any]]:
        """Return rank 0's values as they were given."""
        return {
            name: [value for row, value in zip(rows, values, strict=True) if row >= first_row]
            for name, (rows, values) in self._own.items()
        }


def _are_in_order(steps: Floats) -> bool:
    return not np.isnan(steps).any() and bool((np.diff(steps) >= 0).all())


def steps_to_drop(warmup: float, steps: int) -> int:
    return int(warmup) if warmup >= 1 else int(warmup * steps + 1e-9)


def _statistics_of_one_rank(row: Row) -> dict[str, tuple[float, ...]]:
    numbers = numbers_in(row.metrics)
    return {name: (value, value, value, 0, 1, 0) for name, value in numbers.items()}
