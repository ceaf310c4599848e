"""`ezpz runs`: a line for each run, as a table or as JSON."""

import json
import math
import os
import shutil
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from ezpz.common import messages
from ezpz.common.text import columns, count, duration, listing, printable, shortened
from ezpz.errors import EzpzError
from ezpz.metrics.names import higher_is_better
from ezpz.store import run_folder
from ezpz.store.finding import find_below
from ezpz.store.readings import for_json, short_source
from ezpz.store.runs import HISTORY, Run, join
from ezpz.store.state import State, StateName
from ezpz.views import settings

LONGEST_CAUSE, NARROWEST_COLUMN = 110, 28
MOST_NAMES, MOST_SOURCES = 30, 2


class RunLine(NamedTuple):
    run: Run
    state: State
    settings: settings.Settings  # only those that differ
    step: int | None
    value: float | None = None  # of the metric that orders the list


def list_runs(
    folders: Sequence[Path],
    metric: str,
    reverse: bool,
    for_scripts: bool,
    states: Sequence[str] = (),
    last: int | None = None,
    by_best: bool = False,
) -> None:
    if unknown := [name for name in states if name not in get_args(StateName)]:
        choices = ", ".join(get_args(StateName))
        raise EzpzError(f"there is no state {unknown[0]!r}", f"choose from {choices}")
    found = find_below(folders)
    found.warn_of_skipped()
    every = lines_of(join(found))
    lines = [line for line in every if not states or line.state.name in states][-(last or 0) :]
    if 1 < len(lines) < len(every):  # what they all share is no difference
        own = settings.differences([line.run for line in lines])
        lines = [line._replace(settings=each) for line, each in zip(lines, own, strict=True)]
    heading = metric
    if by_best:
        reverse = reverse or higher_is_better(metric)
        heading = f"{'highest' if reverse else 'lowest'} {metric}"
    if metric:
        lines = sort_by(lines, metric, reverse, by_best)
    elif reverse:
        lines.reverse()
    if for_scripts:
        print(as_json(lines, metric))
    elif lines:
        print(*as_table(lines, heading), sep="\n", flush=True)
        messages.info(tally(lines) + f" (of {tally(every)})" * (len(lines) < len(every)))
        if sources := _sources(lines, metric) if metric else []:
            messages.info(printable(f"{metric} is read from {listing(sources, MOST_SOURCES)}"))
    elif every:
        messages.say(f"no run is {' or '.join(states)} (of {tally(every)})")
    elif not found.skipped:
        messages.say(f"there are no runs below {listing([*map(str, folders)]) or os.getcwd()}")


def lines_of(runs: Sequence[Run]) -> list[RunLine]:
    pairs = zip(runs, settings.differences(runs), strict=True)
    return [RunLine(run, run.state(), own, run.last_step()) for run, own in pairs]


def _sources(lines: Sequence[RunLine], metric: str) -> list[str]:
    """Return where its values came from. Files of one name count as one, and History as none."""
    sources = (line.run.source_of(metric) for line in lines if line.run.read(metric))
    names = map(short_source, sources)
    return [name for name in dict.fromkeys(names) if name != HISTORY]


def sort_by(lines: list[RunLine], metric: str, reverse: bool, by_best: bool) -> list[RunLine]:
    """Sort by the metric. NaN comes after the numbers, and then the runs without a value."""

    def value_of(run: Run) -> float | None:
        return run.best_value(metric, highest=reverse) if by_best else run.last_value(metric)

    lines = [line._replace(value=value_of(line.run)) for line in lines]
    if lines and all(line.value is None for line in lines):
        if names := {name for line in lines for name in line.run.metric_names()}:
            raise EzpzError(
                f"no run has a number for {metric!r} near the end of its log",
                printable(f"choose from {listing(sorted(names), MOST_NAMES)}"),
            )
        messages.warn("these runs are not sorted, as none has shown a metric")

    def place(line: RunLine) -> tuple[int, float]:
        if line.value is None or math.isnan(line.value):
            return (2 if line.value is None else 1), 0
        return 0, -line.value if reverse else line.value

    return sorted(lines, key=place)


def as_table(lines: Sequence[RunLine], metric: str = "", fold: bool = True) -> list[str]:
    """Lay the lines out, without the columns that would be empty."""
    headings = ["run", "job", "state", "time", "step", printable(metric), "differs in", "cause"]
    rows = list(map(_cells, lines, settings.describe_all([line.settings for line in lines])))
    shown = [at for at in range(len(headings)) if any(row[at] for row in rows)]
    cells = [[row[at] or ("-" if at < 6 else "") for at in shown] for row in [headings, *rows]]
    table = columns(cells, {shown.index(at) for at in (3, 4, 5) if at in shown})
    width = shutil.get_terminal_size().columns - 1
    # grep needs a line for each run.
    if not (fold and sys.stdout.isatty()) or max(map(len, table)) <= width:
        return table
    # The settings fold within their column, if there is room for one, and the cause goes below.
    start = table[0].find("differs in")
    end = table[0].rfind("cause") if any(row[-1] for row in rows) else sys.maxsize
    indent = " " * (start if 0 < start <= width - NARROWEST_COLUMN else 4)
    wrapper = textwrap.TextWrapper(width, subsequent_indent=indent, break_on_hyphens=False)
    parts = (part for line in table[1:] for part in (line[:end], f"    {line[end:]}"))
    return [line for part in (table[0][:end], *parts) for line in wrapper.wrap(part.rstrip())]


def tally(lines: Sequence[RunLine], noun: str = "run") -> str:
    """Return `5 runs: 3 done, 2 failed`."""
    states = Counter(line.state.name for line in lines for _ in line.run.tasks or [line])
    parts = (f"{number:,} {name}" for name, number in sorted(states.items()))
    return f"{count(states.total(), noun)}: {', '.join(parts)}"


def _cells(line: RunLine, differs: str) -> list[str]:
    jobs, seconds = line.run.jobs(), line.run.seconds()
    return [
        printable(name_of(line.run.folder())),
        printable(f"{jobs[-1]} ({len(jobs)} jobs)" if jobs[1:] else "".join(jobs)),
        line.state.name,
        "" if seconds is None else duration(seconds),
        "" if line.step is None else f"{line.step:,}",
        "" if line.value is None else f"{line.value:.5g}",
        differs,
        shortened(printable(line.state.cause), LONGEST_CAUSE),
    ]


def name_of(folder: Path | None) -> str:
    """Return what `ezpz report` takes for a run folder: its name, if it is in the usual place."""
    if not folder:
        return ""
    path = os.path.relpath(folder)
    if os.path.dirname(path) == run_folder.RUNS:
        return folder.name
    return str(folder) if path.startswith(os.pardir) else path


def as_json(lines: Sequence[RunLine], metric: str = "") -> str:
    return json.dumps([as_record(line, metric) for line in lines], indent=2)


def as_record(line: RunLine, metric: str = "") -> dict[str, Any]:
    run, jobs, seconds = line.run, line.run.jobs(), line.run.seconds()
    record = {
        "run": str(run.folder()) if run.folder() else None,
        "job": jobs[-1] if jobs else None,
        "jobs": jobs,
        "state": line.state.name,
        "cause": line.state.cause,
        "started": time.strftime(run_folder.STARTED, time.localtime(run.started())),
        "seconds": None if seconds is None else round(seconds, 1),
        "step": line.step,
        "command": run.command(),
        "settings": line.settings,
        "run_folders": [str(launch.folder) for launch in run.launches],
        "metrics_folders": [str(each.folder) for each in run.metrics],
    }
    if not metric:
        return record
    source = run.source_of(metric) or None
    return record | {"metrics": {metric: for_json(line.value)}, "sources": {metric: source}}
