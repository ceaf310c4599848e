"""`ezpz plot`: find the runs that paths name, and draw them."""

import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

from ezpz.errors import EzpzError
from ezpz.history.render import plots, report
from ezpz.history.storage import jsonl
from ezpz.history.storage.sinks import LOG
from ezpz.history.storage.table import Series, Table
from ezpz.history.values import is_counter, printable
from ezpz.history.warn import warn

MAX_RUNS = 50


def plot(paths: Sequence[Path], metrics: Sequence[str], warmup: float, out: Path | None) -> None:
    everything = {
        label: table.series(table.first_row(warmup)) for label, table in _load(paths).items()
    }
    names = list(dict.fromkeys(name for run in everything.values() for name in run))
    if not names:
        raise EzpzError("there are no numbers to draw", "wait for the run, or lower --warmup")
    for pattern in metrics:
        if not any(_matches(name, pattern) for name in names):
            offered = ", ".join([name for name in names if not is_counter(name)][:50] or names)
            raise EzpzError(f"no metric matches {pattern!r}", printable(f"choose from {offered}"))
    runs: dict[str, list[Series]] = {
        label: [each for name, each in run.items() if any(_matches(name, m) for m in metrics)]
        if metrics
        else plots.measured(run)
        for label, run in everything.items()
    }
    drawn = plots.overlay(runs)
    if out:  # first, since the terminal may be a pipe that closes
        plots.save_text(drawn, out)
        plots.save_pictures(drawn, out, next(iter(runs)) if len(runs) == 1 else "")
    plots.show(drawn)
    for label, run in runs.items():
        tables = [cells for cells in (report.summary(run), report.slowest(run, {})) if cells[1:]]
        plots.emit(f"{printable(label)}\n" + "\n".join(map(report.as_text, tables)))
    if out:
        print(f"Saved in {out / plots.PICTURES.parent}")


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def _load(paths: Sequence[Path]) -> dict[str, Table]:
    """Each run, under its path from the folder that holds all of `paths`."""
    files = list(dict.fromkeys(file.absolute() for path in paths for file in _logs(path)))
    if len(files) > MAX_RUNS:
        raise EzpzError(f"that is {len(files)} runs", f"name at most {MAX_RUNS}")
    places = [file.parent if file.name == LOG else file for file in files]
    root = os.path.commonpath([*(place.parent for place in places), *map(Path.absolute, paths)])
    runs = {}
    for file, place in zip(files, places, strict=True):
        tables, label = jsonl.load(file), os.path.relpath(place, root)
        if not tables:
            warn(f"{file} has no records yet")
        for number, table in enumerate(tables, 1):
            runs[f"{label} ({number})" if tables[1:] else label] = table
    return runs


def _logs(path: Path) -> list[Path]:
    if not path.exists():
        raise EzpzError(f"{path} does not exist", f"name a metrics folder or its {LOG}")
    found = sorted(path.rglob(LOG)) or sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    if not found:
        raise EzpzError(f"there is no {LOG} in or under {path}", "name the folder of a History")
    return found
