"""Plots for the terminal, with plotext."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ezpz.common.text import printable
from ezpz.errors import EzpzError
from ezpz.history.render import curves
from ezpz.history.storage.table import Series

HEIGHT = 15
# Runs differ by their marks, so that files and logs need no colour.
MARKS = "●x+o*#@%&=abcdefghijkmnpqrstuvwyzABCDEFGHJKLMNPQRST"
COLORS = (34, 33, 32, 35, 36, 31)
CRASH, RED = "X", 31
BAND, BLOCKS = "·", "▘▖▗▝▌▐▄▀▚▞▛▙▟▜█"

Trace = tuple[list[float], list[float], str]  # x, y and the mark


def draw(name: str, runs: Mapping[str, Series], width: int = 80, color: bool = False) -> str:
    """One metric: with its band if there is one run, and otherwise each run's mean."""
    thinned = [
        curves.thin(series, width * (2 if len(runs) == 1 else 1)) for series in runs.values()
    ]
    log = curves.wants_log(thinned)
    scale = np.log10 if log else np.asarray
    lines: list[tuple[Any, Any, str]] = []
    if len(runs) == 1:
        (series,), (curve,) = runs.values(), thinned
        mean, band = curves.captions(series, curve)
        legend = [f"▄▀ {mean}"]
        if curve.has_band:
            legend.append(f"{BAND} {band}")
            lines += [(curve.x, curve.low, BAND), (curve.x, curve.high, BAND)]
        lines.append((curve.x, curve.mean, "hd"))
    else:
        marks = list(zip(runs, thinned, itertools.cycle(MARKS)))
        legend = [f"{mark} {printable(label)}" for label, _, mark in marks]
        lines += [(curve.x, curve.mean, mark) for _, curve, mark in marks]
    ends = zip(runs.values(), thinned, strict=True)
    lines += [(curve.x[-1:], curve.mean[-1:], CRASH) for series, curve in ends if series.crash]
    traces = [(x.tolist(), scale(y).tolist(), mark) for x, y, mark in lines if len(x)]

    title = f"{printable(name)} by {curves.axis_name(runs.values())}"
    if log:
        title += " (log scale)"
    notes = [
        f"{printable(label)}: {note}" if len(runs) > 1 else note
        for label, series in runs.items()
        if (note := curves.not_drawn(series))
    ]
    notes += [
        f"{CRASH} {printable(label) + ' ' if len(runs) > 1 else ''}{printable(note)}"
        for label, series in runs.items()
        if (note := curves.crash_note(series))
    ]
    x_range = _range([float(end(series.x)) for series in runs.values() for end in (np.min, np.max)])
    canvas = _canvas(traces, x_range, width, log) if traces else ""
    if color:
        title, canvas = f"\033[1m{title}\033[0m", _paint(canvas)
        legend = [_paint(entry[:2]) + entry[2:] for entry in legend]
    heading = "   ".join([title, *legend]) if len(runs) == 1 else "\n  ".join([title, *legend])
    return "\n".join(filter(None, [heading, canvas, *notes])) + "\n"


def _canvas(traces: list[Trace], x_range: tuple[float, float], width: int, log: bool) -> str:
    import plotext

    if not plotext.__version__.startswith("6."):  # a project or an image may bring another
        fix = "ezpz_install 'plotext==6.*'"
        raise EzpzError(f"text plots need plotext 6, and this is {plotext.__version__}", fix)
    y_range = _range([y for _, values, _ in traces for y in values])
    x_ticks = {tick: f"{tick:,.0f}" for tick in _ticks(*x_range, width // 12) if tick % 1 == 0}
    y_ticks = _labels(_y_ticks(*y_range, log), log)
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(width, HEIGHT)
    for x, y, mark in traces:
        figure.draw(figure.signal(x, y, marker=mark).lines(mark not in (BAND, CRASH)))
    for axis, limits, ticks in ("x", x_range, x_ticks), ("y", y_range, y_ticks):
        figure.ruler(axis).lim(*limits)
        figure.ruler(axis).ticks(list(ticks), list(ticks.values()))
    lines = re.sub(r"\033\[[\d;]*m", "", figure.build().string()).rstrip().splitlines()
    figure.clear()
    return "\n".join(line.rstrip() for line in lines)


def _range(values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = (abs(low) / 10 or 1) if high - low <= 1e-14 * abs(high) else 0
    return low - margin, high + margin


def _ticks(low: float, high: float, most: int) -> list[float]:
    """At most `most` round numbers between `low` and `high`."""
    unit = 10 ** math.floor(math.log10((high - low) / most))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / unit / factor <= most)
    return [gap * index for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _y_ticks(low: float, high: float, log: bool) -> list[float]:
    """Round numbers; on a log scale, powers of ten and, if those are few, 2 and 5 times them."""
    ticks = [float(tick) for tick in _ticks(low, high, 6)]
    if log and high - low <= 3:
        powers = range(math.floor(low), math.ceil(high) + 1)
        factors = (1, 2, 5) if high - low < 2 else (1,)
        ticks = [power + math.log10(factor) for power in powers for factor in factors]
    elif log:
        ticks = [tick for tick in ticks if tick % 1 == 0]
    ticks = [tick for tick in ticks if low <= tick <= high]
    return ticks if ticks[1:] else [low, high]


def _labels(ticks: list[float], log: bool) -> dict[float, str]:
    """Label the ticks, with as few digits as tell them apart."""
    for digits in range(3, 18):
        values = [10**tick if log else tick for tick in ticks]
        labels = [
            f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"
            for value in values
        ]
        if len(set(labels)) == len(labels):
            break
    return dict(zip(ticks, labels, strict=True))


def _paint(text: str) -> str:
    """Colour the marks, but not the labels to the left of the frame."""
    codes = {
        **dict(zip(MARKS, itertools.cycle(COLORS))),
        **dict.fromkeys(BLOCKS, COLORS[0]),
        BAND: 2,
        CRASH: RED,
    }
    pattern = f"[{re.escape(''.join(codes))}](?!.*┤)"
    return re.sub(pattern, lambda mark: f"\033[{codes[mark[0]]}m{mark[0]}\033[0m", text)
