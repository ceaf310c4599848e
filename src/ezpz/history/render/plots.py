"""Drawing every metric of one run or several, to the terminal and to files."""

import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from ezpz.common.env import wants_color
from ezpz.history.render import png_plot, text_plot
from ezpz.history.storage.folder import file_name
from ezpz.history.storage.table import Series
from ezpz.history.values import is_counter
from ezpz.history.warn import warn

MAX_PLOTS = 100
TEXT, PICTURES = Path("plots/tplot"), Path("plots/mplot")

# For each metric, its series in each run.
Plots = Mapping[str, Mapping[str, Series]]


def overlay(runs: Mapping[str, Iterable[Series]]) -> Plots:
    plots: dict[str, dict[str, Series]] = {}
    for label, run in runs.items():
        for series in run:
            plots.setdefault(series.name, {})[label] = series
    if len(plots) > MAX_PLOTS:
        warn(f"only {MAX_PLOTS} metrics are drawn; `ezpz plot --metric NAME` draws any other")
    # The elements of arrays come last, so that they do not crowd out the rest.
    return {name: plots[name] for name in sorted(plots, key=lambda name: "[" in name)[:MAX_PLOTS]}


def measured(series: Mapping[str, Series]) -> list[Series]:
    """Return the series to draw: not the counters, unless there is nothing else."""
    return [each for name, each in series.items() if not is_counter(name)] or [*series.values()]


def stems(names: Iterable[str]) -> dict[str, str]:
    """Return a file name for each metric, distinct even where the file system ignores case."""
    found: dict[str, str] = {}
    for name in names:
        stem = file_name(name)
        while stem.lower() in map(str.lower, found.values()):
            stem += "_"
        found[name] = stem
    return found


def show(plots: Plots) -> None:
    color = wants_color(sys.stdout)
    width = min(max(shutil.get_terminal_size().columns, 40), 120)
    for name, runs in plots.items():
        emit(text_plot.draw(name, runs, width, color))


def emit(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def paths_in(plots: Plots, folder: Path, suffix: str) -> dict[str, Path]:
    return {name: folder / f"{stem}.{suffix}" for name, stem in stems(plots).items()}


def save_text(plots: Plots, folder: Path, inner: Path = TEXT) -> None:
    (folder / inner).mkdir(parents=True, exist_ok=True)
    for name, path in paths_in(plots, folder / inner, "txt").items():
        path.write_text(text_plot.draw(name, plots[name]), "utf-8")


def save_pictures(
    plots: Plots, folder: Path, subtitle: str = "", inner: Path = PICTURES
) -> dict[str, Path]:
    (folder / inner).mkdir(parents=True, exist_ok=True)
    paths = paths_in(plots, folder / inner, "png")
    for name, path in paths.items():
        png_plot.draw(name, plots[name], path, subtitle)
    return paths
