"""The metrics that were read from a run's output and tables, as curves that span its starts."""

import itertools

import numpy as np

from ezpz.common.text import listing
from ezpz.history.storage.table import Floats, Series, steps_to_drop
from ezpz.store.readings import read_curves
from ezpz.store.runs import Run

MOST_NAMED = 6


class ReadCurves:
    def __init__(self, run: Run) -> None:
        self._starts: dict[str, list[Floats]] = {}  # each has the rows number, epoch, step, value
        self._sources: dict[str, str] = {}
        self._is_thinned = False
        for launch in run.launches:
            for attempt, summary in launch.readings.items():
                for name, points in read_curves(launch.folder, attempt).items():
                    if points and (metric := summary.metrics.get(name)):
                        self._starts.setdefault(name, []).append(np.array(points).T)
                        self._sources[name] = metric.source
                        self._is_thinned |= len(points) < metric.values

    def __bool__(self) -> bool:
        return bool(self._starts)

    def series(self, warmup: float) -> dict[str, Series]:
        curves = {name: _joined(starts) for name, starts in self._starts.items()}
        found = {}
        for name, (axis, x, values) in curves.items():
            # The metric with the most points on this axis says where the warm-up ends.
            most = max((each[1] for each in curves.values() if each[0] == axis), key=len)
            kept = x >= most[steps_to_drop(warmup, len(most)) :].min(initial=np.inf)
            kept |= not warmup
            if kept.any():
                x, values, none = x[kept], values[kept], np.zeros(kept.sum())
                found[name] = Series(name, axis, x, values, values, values, none, none + 1, none)
        return found

    def origins(self, names: list[str]) -> list[str]:
        """Return a line for each source of these metrics."""
        sources: dict[str, list[str]] = {}
        for name in names:
            sources.setdefault(self._sources[name], []).append(name)
        lines = [f"from {source}: {listing(each, MOST_NAMED)}" for source, each in sources.items()]
        thinned = "long curves are thinned; last, min and max are of all of their values"
        return [*lines, thinned] if self._is_thinned else lines


def _joined(starts: list[Floats]) -> tuple[str, Floats, Floats]:
    """Return the axis, x and the values. A later start replaces what it has done again."""
    for axis, row in ("step", 2), ("epoch", 1):
        # Steps that begin again in each epoch are no axis.
        is_ordered = all(
            (np.diff(each[row]) >= 0).all() and not np.isnan(each[row, 0]) for each in starts
        )
        if is_ordered and not _restarts_with_epochs(starts, row):
            whole = starts[0]
            for later in starts[1:]:
                whole = np.hstack([whole[:, whole[row] < later[row, 0]], later])
            return axis, _spread(whole[row]) if axis == "epoch" else whole[row], whole[3]
    offsets = np.cumsum([0, *(each[0, -1] + 1 for each in starts)])
    numbers = [each[0] + offset for each, offset in zip(starts, offsets, strict=False)]
    return "update", np.hstack(numbers), np.hstack([each[3] for each in starts])


def _restarts_with_epochs(starts: list[Floats], row: int) -> bool:
    pairs = itertools.pairwise(starts)
    return any(b[1, 0] > a[1, -1] and b[row, 0] < a[row, -1] for a, b in pairs)


def _spread(epochs: Floats) -> Floats:
    """Space the points of one whole epoch evenly over it."""
    if (epochs % 1).any():
        return epochs
    _, firsts, which, counts = np.unique(
        epochs, return_index=True, return_inverse=True, return_counts=True
    )
    return np.asarray(epochs + (np.arange(len(epochs)) - firsts[which]) / counts[which])
