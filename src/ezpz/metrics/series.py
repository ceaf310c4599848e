"""The metrics of one start of a program, in bounded memory."""

import math

from ezpz.metrics import names
from ezpz.store.readings import Point

MOST_METRICS, MOST_POINTS = 200, 2000
KEPT_FOR_RESULTS = 50  # of those places, so that a wide table does not crowd out the loss
OUTPUT = ""  # in place of a file's path

Key = tuple[str, str, str]  # the source; "step", "epoch" or "", for what counts it; the name


class MetricSeries:
    """One metric from one source. When it is full, every second point goes."""

    def __init__(self, is_sure: bool = False, rank: int = 0, fewest: int = 2) -> None:
        """Unless `is_sure`, it is a setting until it has `fewest` values that are not all equal."""
        self.is_sure, self.rank, self._fewest = is_sure, rank, fewest
        self.kind_of_line = ""
        self.count, self._stride = 0, 1
        self._kept: list[Point] = []
        self.first: Point = (0, None, None, math.nan)
        self.last: Point = self.first
        self.second: Point | None = None  # the first at another step or epoch
        self.lowest: Point = (0, None, None, math.inf)
        self.highest: Point = (0, None, None, -math.inf)
        self.broken: Point | None = None  # the first that is not finite

    def add(self, epoch: float | None, step: int | None, value: float) -> None:
        self.last = point = (self.count, epoch, step, value)
        if not self.count % self._stride:
            self._kept.append(point)
            if len(self._kept) > MOST_POINTS - 4:  # for the four that `points` adds
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        if not self.count:
            self.first = point
        elif not self.second and point[1:3] != self.first[1:3]:
            self.second = point
        self.count += 1
        if not math.isfinite(value):
            self.broken = self.broken or point
            return
        if value < self.lowest[3]:
            self.lowest = point
        if value > self.highest[3]:
            self.highest = point

    @property
    def is_metric(self) -> bool:
        return self.is_sure or (self.lowest[3] < self.highest[3] and self.count >= self._fewest)

    def points(self) -> list[Point]:
        extremes = (each for each in (self.lowest, self.highest) if math.isfinite(each[3]))
        chosen = (*self._kept, *extremes, self.broken or self.last, self.last)
        return sorted({point[0]: point for point in chosen}.values())


class Metrics:
    def __init__(self) -> None:
        self.series: dict[Key, MetricSeries] = {}
        self.is_full = False

    def admit(self, key: Key, series: MetricSeries) -> MetricSeries | None:
        room = MOST_METRICS - (0 if names.RESULT.fullmatch(key[2].lower()) else KEPT_FOR_RESULTS)
        if key not in self.series and len(self.series) >= room:
            self.is_full = True
            return None
        self.series[key] = series
        return series

    def forget(self, source: str) -> None:
        self.series = {key: each for key, each in self.series.items() if key[0] != source}

    def by_name(self) -> dict[str, tuple[str, MetricSeries]]:
        """Give each name one series, and its source. A file is exact where a print is rounded."""

        def preference(key: Key) -> tuple[object, ...]:
            each = self.series[key]
            return key[0] == OUTPUT, ("step", "epoch", "").index(key[1]), each.rank, -each.count

        chosen: dict[str, Key] = {}
        for key in sorted(
            (key for key, each in self.series.items() if each.is_metric), key=preference
        ):
            source, axis, name = key
            # Beside each step's loss, an epoch's is a metric of its own.
            is_summary = axis == "epoch" and chosen.get(name, key)[:2] == (source, "step")
            chosen.setdefault(f"epoch_{name}" if is_summary else name, key)
        return {name: (key[0], self.series[key]) for name, key in sorted(chosen.items())}


def axis_of(epoch: object, step: object) -> str:
    return "step" if step is not None else "" if epoch is None else "epoch"
