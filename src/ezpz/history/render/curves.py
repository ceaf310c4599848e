"""What the text plots and the pictures share: thinning, scales and captions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ezpz.history.storage.table import Floats, Series

# Larger values make the plotting libraries overflow.
LARGEST = 1e150


class Curve(NamedTuple):
    x: Floats
    mean: Floats
    low: Floats
    high: Floats

    @property
    def has_band(self) -> bool:
        return bool((self.low < self.high).any())


def drawable(series: Series) -> NDArray[np.bool_]:
    return np.asarray((np.abs([series.mean, series.min, series.max]) < LARGEST).all(axis=0))


def thin(series: Series, points: int) -> Curve:
    """Average neighbours down to `points`. The band keeps their extremes, so a spike shows."""
    keep = drawable(series)
    x, mean, low, high = (part[keep] for part in (series.x, series.mean, series.min, series.max))
    if len(x) <= points:
        return Curve(x, mean, low, high)
    starts = np.arange(points) * len(x) // points
    sizes = np.diff(starts, append=len(x))
    return Curve(
        np.add.reduceat(x, starts) / sizes,
        np.add.reduceat(mean, starts) / sizes,
        np.minimum.reduceat(low, starts),
        np.maximum.reduceat(high, starts),
    )


def wants_log(curves: Iterable[Curve]) -> bool:
    """Tell whether a linear axis would press most of the points flat against its floor."""
    curves = list(curves)
    mean = np.concatenate([curve.mean for curve in curves])
    if len(mean) < 3 or min(curve.low.min(initial=1) for curve in curves) <= 0:
        return False
    return bool(mean.max() > 12 * np.median(mean))


def coverage(series: Series) -> str:
    """Return how many ranks gave the metric: `4`, or `1 to 4`."""
    ranks = np.nan_to_num(series.ranks, nan=1)
    fewest, most = int(ranks.min()), int(ranks.max())
    return str(most) if fewest == most else f"{fewest} to {most}"


def captions(series: Series, curve: Curve) -> tuple[str, str]:
    """Return what the line and the band stand for."""
    ranks = coverage(series)
    steps = round(int(drawable(series).sum()) / max(1, len(curve.x)))
    over = [] if ranks == "1" else [f"{ranks} ranks"]
    if steps > 1:
        over.append(f"{steps:,} steps")
    return f"mean of {' and '.join(over)}" if over else "1 rank", "min to max"


def not_drawn(series: Series) -> str:
    missing = series.x[~drawable(series)]
    if not len(missing):
        return ""
    return f"{len(missing):,} not finite, first at {series.axis} {missing[0]:,.0f}"


def crash_note(series: Series) -> str:
    return series.crash and f"crashed after {series.axis} {series.x[-1]:,.0f}: {series.crash}"


def axis_name(runs: Iterable[Series]) -> str:
    return " or ".join(sorted({series.axis for series in runs}))
