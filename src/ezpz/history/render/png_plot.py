"""Pictures. Without pyplot, so that the program's own figures and backend stay as they are."""

import itertools
import logging
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ezpz.common.text import printable, shortened
from ezpz.history.render import curves
from ezpz.history.storage.table import Series

POINTS = 1000
COLORS = ("#0b6fb8", "#e07b00", "#13936a", "#b5508f", "#6b5bd2", "#8a6a3b", "#35a7c4", "#555555")
STYLES = ("-", "--", ":", "-.")
MOST_CAUSES = 6  # with more runs, the legend only says which crashed
ALARM, INK, FAINT = "#d1242f", "#444444", "#e6e6e6"


def draw(name: str, runs: Mapping[str, Series], path: Path, subtitle: str = "") -> None:
    """Draw one metric: each run's mean, and the band from its lowest to its highest rank."""
    # At a user's first plot it logs that it has listed the fonts, and get_logger() would show that.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.WARNING)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Names are text, not TeX; and a font that lacks a letter is no reason to fill the log.
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        figure = Figure(figsize=(7.2, 3.9), constrained_layout={"w_pad": 0.15, "h_pad": 0.12})
        axes = figure.add_subplot()
        legend = _draw_runs(axes, runs)
        _style_axes(axes)
        axes.set_xlabel(curves.axis_name(runs.values()), color=INK)
        if axes.get_yscale() == "log":
            axes.set_ylabel(f"{_short(name, 24)} (log scale)", color=INK)
        axes.set_title(_short(name, 44), loc="left", fontweight="bold", pad=10)
        axes.set_title(_short(subtitle, 36), loc="right", fontsize=9, color=INK, pad=10)
        _add_legend(figure, axes, legend)
        figure.savefig(path, dpi=130)


def _add_legend(figure: Any, axes: Any, legend: list[tuple[Any, str]]) -> None:
    """Put it below the axes, where it covers no curve."""
    handles, labels = zip(*legend, strict=True)
    across = max(min(100 // (max(map(len, labels)) + 8), 4), 1)
    figure.set_figheight(figure.get_figheight() + 0.19 * math.ceil(len(legend) / across))
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16), "ncols": across}
    axes.legend(handles, labels, fontsize=8, edgecolor="none", **place)


def _draw_runs(axes: Any, runs: Mapping[str, Series]) -> list[tuple[Any, str]]:
    legend, crashes = [], []
    thinned = [curves.thin(series, POINTS) for series in runs.values()]
    looks = itertools.cycle(itertools.product(STYLES, COLORS))
    for (label, series), curve, (style, color) in zip(runs.items(), thinned, looks, strict=False):
        marker = "o" if len(curve.x) <= 30 else ""
        (line,) = axes.plot(curve.x, curve.mean, style, color=color, lw=1.4, marker=marker, ms=3.5)
        mean, band = curves.captions(series, curve)
        legend.append((line, mean if len(runs) == 1 else _short(label, 60)))
        if series.crash and len(curve.x):
            cross = {"color": ALARM, "mec": "white", "ms": 11, "zorder": 5, "clip_on": False}
            (end,) = axes.plot(curve.x[-1:], curve.mean[-1:], "X", **cross)
            if len(runs) <= MOST_CAUSES:
                legend.append((end, shortened(printable(curves.crash_note(series)), 80)))
            else:  # the causes would leave room for only one column
                legend[-1] = line, f"{legend[-1][1]} (crashed)"
                crashes = [(end, "crashed here")]
        if curve.has_band:
            # Draw the band's edge too, or a spike of one step would be too thin to see.
            area = axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=0.2, lw=0.8)
            legend += [(area, band)] if len(runs) == 1 else []
        if note := curves.not_drawn(series):
            x = series.x[~curves.drawable(series)]
            x = x[:: len(x) // POINTS + 1]
            look = {"color": ALARM if len(runs) == 1 else color, "clip_on": False, "ms": 5}
            (marks,) = axes.plot(x, [1] * len(x), "x", transform=axes.get_xaxis_transform(), **look)
            legend.append((marks, note))
    if curves.wants_log(thinned):
        _use_log_scale(axes)
    else:
        axes.ticklabel_format(axis="y", scilimits=(-5, 8), useOffset=False)
    return legend + crashes


def _use_log_scale(axes: Any) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _style_axes(axes: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(x=0.01)
    axes.grid(color=FAINT, lw=0.8)
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#999999")
    axes.tick_params(which="both", length=0, labelsize=9, labelcolor=INK, pad=5)


def _short(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"…{text[1 - length :]}"
