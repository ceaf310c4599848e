"""Statistics across ranks, from records that come in any order and at any time."""

import math
from collections import OrderedDict, defaultdict, deque
from typing import Any

from ezpz.history.rows import Row
from ezpz.history.sync.steps import NO_STEP, Position, Record, Tracks, Update, measurements

# A row is written when every rank has added to it, or after this many seconds.
HOLD = 0.75
# A rank that is further behind than this starts rows of its own.
MAX_OPEN_ROWS = 100_000


class Moments:
    """Running statistics of one metric.

    It sums distances from the first value, so that a tiny spread around a large mean is not lost.
    """

    __slots__ = ("count", "high", "high_rank", "low", "origin", "squares", "total")

    def __init__(self, value: float, rank: int) -> None:
        self.origin = value if math.isfinite(value) else 0.0
        self.total = self.squares = value - self.origin
        self.low = self.high = value
        self.high_rank = rank
        self.count = 1

    def add(self, value: float, rank: int) -> None:
        distance = value - self.origin
        self.total += distance
        self.squares += distance * distance
        self.count += 1
        if value > self.high:
            self.high, self.high_rank = value, rank
        elif value < self.low:
            self.low = value
        elif value != value:  # as in NumPy, one NaN makes every statistic NaN
            self.low, self.high, self.high_rank = value, value, rank

    def statistics(self) -> tuple[float, ...]:
        offset = self.total / self.count
        variance = self.squares / self.count - offset * offset
        std = math.sqrt(abs(variance)) if math.isfinite(offset) else math.nan
        return self.origin + offset, self.low, self.high, std, self.count, self.high_rank


class _OpenRow:
    __slots__ = ("due", "metrics", "moments", "number", "ranks", "step", "timestamp")

    def __init__(self, number: int, timestamp: float, step: int) -> None:
        self.number, self.timestamp = number, timestamp
        self.step = None if step == NO_STEP else step
        self.metrics: dict[str, Any] = {}
        self.moments: dict[str, Moments] = {}
        self.ranks = 0
        self.due: float | None = None


class Merger:
    def __init__(self) -> None:
        self._tracks = Tracks()
        self._open: OrderedDict[tuple[int, Position], _OpenRow] = OrderedDict()
        self._changed: deque[_OpenRow] = deque()
        # On each track, each rank's last pass, and whether it had no step.
        self._passes: dict[int, dict[int, tuple[int, bool]]] = defaultdict(dict)
        self._count = 0
        self.now = 0.0  # seconds on a steady clock, and the time of day, set by the caller
        self.timestamp = 0.0
        self.world_size = 1

    def add(self, rank: int, record: Record, own: Update | None = None) -> None:
        site, names, position, values = record
        track = self._tracks.find(site, names)
        self._passes[track][rank] = position[0], position[1] == NO_STEP
        key = track, position
        row = self._open.get(key)
        if row is None:
            row = self._open[key] = _OpenRow(self._count, self.timestamp, position[1])
            self._count += 1
            if len(self._open) > MAX_OPEN_ROWS:
                self._open.popitem(last=False)
        if own:
            row.timestamp, row.metrics = own.timestamp, own.metrics
        moments = row.moments
        for name, value in zip(names, map(float, values), strict=True):
            if name in moments:
                moments[name].add(value, rank)
            else:
                moments[name] = Moments(value, rank)
        row.ranks += 1
        if row.ranks >= self.world_size:
            del self._open[key]
        if row.due is None:
            row.due = self.now + HOLD
            self._changed.append(row)

    def possibly_mismatched(self) -> list[str]:
        """Return the metrics that were matched by counting, where the ranks' counts differ."""
        # A rank may just have stopped early; but if it skipped an update, all later ones shift.
        apart = {track for track, passes in self._passes.items() if len({*passes.values()}) > 1}
        names = {
            name
            for (track, (_, _, *counts)), row in self._open.items()
            if row.ranks < len(self._passes[track]) and (any(counts) or track in apart)
            for name in row.moments
        }
        return sorted(measurements(names))

    def take(self, everything: bool = False) -> list[Row]:
        rows = []
        while self._changed:
            row = self._changed[0]
            complete = row.ranks >= self.world_size
            if not (complete or everything or (row.due or 0) <= self.now):
                break
            self._changed.popleft()
            statistics = {name: moments.statistics() for name, moments in row.moments.items()}
            rows.append(
                Row(
                    number=row.number,
                    timestamp=row.timestamp,
                    step=row.step,
                    metrics=row.metrics,
                    statistics=statistics,
                    complete=complete,
                )
            )
            row.due, row.metrics = None, {}
        return rows
