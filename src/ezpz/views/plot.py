"""`ezpz plot`: draw the runs that paths name."""

import fnmatch
import hashlib
from collections.abc import Sequence
from pathlib import Path

from ezpz.common.files import read_whole, write_atomically
from ezpz.common.text import printable
from ezpz.errors import EzpzError
from ezpz.history.render import plots, report
from ezpz.history.storage.table import Series
from ezpz.history.values import is_counter
from ezpz.store.readings import same_name
from ezpz.views.plot_runs import load_runs

MARKER = ".ezpz-plots"  # holds a digest of each file that was saved


def plot(paths: Sequence[Path], metrics: Sequence[str], warmup: float, out: Path | None) -> None:
    saved = load_runs(paths)
    everything = {label: run.series(warmup) for label, run in saved.items()}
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
        _save(drawn, out, next(iter(runs)) if len(runs) == 1 else "")
    plots.show(drawn)
    for label, run in runs.items():
        tables = [cells for cells in (report.summary(run), report.slowest(run, {})) if cells[1:]]
        heading = printable(saved[label].heading(label))
        origins = map(printable, saved[label].origins([each.name for each in run]))
        plots.emit("\n".join([heading, *origins, *map(report.as_text, tables)]))
    if out:
        plots.emit(printable(f"Saved in {out}"))


def _save(drawn: plots.Plots, out: Path, subtitle: str) -> None:
    """Replace only the files that this command wrote, and that nobody has changed since."""
    paths = [path for kind in ("txt", "png") for path in plots.paths_in(drawn, out, kind).values()]
    marker = out / MARKER
    ours = read_whole(marker).split() if marker.exists() else []
    for path in filter(Path.exists, paths):
        if _digest(path) not in ours:
            raise EzpzError(
                f"{path} exists, and is not as ezpz plot left it",
                "move it, or give --out another folder",
            )
    try:
        plots.save_text(drawn, out, inner=Path())
        plots.save_pictures(drawn, out, subtitle, inner=Path())
    finally:
        if written := list(map(_digest, filter(Path.exists, paths))):
            write_atomically(marker, b"\n".join(sorted({*ours, *written})), mode=0o666)


def _digest(path: Path) -> bytes:
    return hashlib.sha256(read_whole(path)).hexdigest()[:16].encode()


def _matches(name: str, pattern: str) -> bool:
    is_plain = not set(pattern) & set("*?[")
    return (
        name == pattern
        or (is_plain and same_name(name, pattern))
        or fnmatch.fnmatchcase(name, pattern)
    )
