"""The runs that `ezpz plot`'s paths name: one curve for each, labelled by what differs."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ezpz.common.files import refuse_if_denied
from ezpz.errors import EzpzError
from ezpz.history.storage import jsonl
from ezpz.history.storage.sinks import LOG
from ezpz.history.storage.table import Series, Table
from ezpz.history.warn import warn
from ezpz.store.choosing import choose
from ezpz.store.finding import find_around, find_below
from ezpz.store.launch import Launch
from ezpz.store.run_folder import run_roots
from ezpz.store.runs import Run, join
from ezpz.store.state import DONE, State
from ezpz.store.submission import JOBS
from ezpz.views import settings
from ezpz.views.read_curves import ReadCurves

MAX_RUNS = 50
LONGEST_LABEL, LONGEST_CAUSE = 48, 24


class SavedRun(NamedTuple):
    table: Table | ReadCurves
    place: str  # of its first log, from the folder that holds all of the paths
    state: State | None = None  # None without a launch

    def series(self, warmup: float) -> dict[str, Series]:
        crash = self.state.cause if self.state and self.state.name in ("failed", "lost") else ""
        table = self.table
        found = table.series(table.first_row(warmup) if isinstance(table, Table) else warmup)
        return {name: dataclasses.replace(each, crash=crash) for name, each in found.items()}

    def origins(self, names: list[str]) -> list[str]:
        return [] if isinstance(self.table, Table) else self.table.origins(names)

    def heading(self, label: str) -> str:
        text = label if self.place in label else f"{label}, in {self.place}"
        if not self.state or self.state == DONE or label.endswith(f"({self.state.cause})"):
            return text
        return f"{text} ({self.state})"


def load_runs(paths: Sequence[Path]) -> dict[str, SavedRun]:
    """Return the runs by their labels."""
    paths = [each for path in paths for each in _as_paths(path)]
    below = [find_below([path]).launches if path.is_dir() else [] for path in paths]
    below = [list(filter(_has_metrics, each)) for each in below]
    logs = (_logs(path, bool(launches)) for path, launches in zip(paths, below, strict=True))
    files = list(dict.fromkeys(file.absolute() for each in logs for file in each))
    places = {file: file.parent if file.name == LOG else file for file in files}
    root = os.path.commonpath([*(p.parent for p in places.values()), *map(Path.absolute, paths)])
    found = find_around(file.parent for file in files if file.name == LOG)
    named = {launch.folder.resolve(): launch for each in below for launch in each}
    for project, root_of_runs in {
        (each.info.directory, folder.parent) for folder, each in named.items()
    }:
        # The other jobs of their runs.
        found.submissions += found.each_submission(Path(project, JOBS))
        found.launches += found.each_launch(os.sep, [root_of_runs])
    runs = [
        run
        for run in join(found, with_jobs=False)
        if run.metrics or any(launch.folder.resolve() in named for launch in run.launches)
    ]
    described = {each.folder / LOG for each in found.metrics}
    plain = [file for file in files if file not in described]
    if len(runs) + len(plain) > MAX_RUNS:
        raise EzpzError(f"that is {len(runs) + len(plain)} runs", f"name at most {MAX_RUNS}")

    labelled: list[tuple[str, SavedRun]] = []
    labels = settings.labels(settings.differences(runs), LONGEST_LABEL)
    for run, label in zip(runs, labels, strict=True):
        state = run.state() if run.launches else None
        for file, table in _curves(run):
            labelled.append((label, SavedRun(table, os.path.relpath(places[file], root), state)))
        if not run.metrics and (curves := ReadCurves(run)):
            labelled.append((label, SavedRun(curves, run.launches[-1].folder.name, state)))
    for file in plain:
        labelled += [
            ("", SavedRun(each, os.path.relpath(places[file], root))) for each in _load(file)
        ]
    return dict(zip(_distinct(labelled), (run for _, run in labelled), strict=True))


def _curves(run: Run) -> list[tuple[Path, Table]]:
    """Join each History to one of an earlier attempt that has some of the same metrics.

    Those of one attempt, such as training's and evaluation's, stay apart.
    """
    curves: list[tuple[Path, Table]] = []
    for attempt in run.attempts():
        earlier = [table for _, table in curves]
        logs = [each.folder / LOG for each in attempt]
        tables = [(log, table) for log in logs for table in _load(log)]
        for log, table in sorted(tables, key=lambda pair: pair[1].first_time):
            if same := [each for each in earlier if each.measured() & table.measured()]:
                same[0].continue_with(table)
                earlier.remove(same[0])
            else:
                curves.append((log, table))
    return curves


def _distinct(labelled: list[tuple[str, SavedRun]]) -> list[str]:
    """Tell runs apart by their settings, or else by their places, or else by numbers."""
    uses = Counter(label for label, _ in labelled)
    labels = [
        label if label and uses[label] == 1 else f"{label} {run.place}".strip()
        for label, run in labelled
    ]
    uses, seen = Counter(labels), Counter[str]()
    for index, (label, (_, run)) in enumerate(zip(labels, labelled, strict=True)):
        seen[label] += 1
        if uses[label] > 1:
            labels[index] += f" ({seen[label]})"
        if run.state and run.state.name == "stopped":
            cause = run.state.cause.partition(":")[0]
            labels[index] += f" ({cause if len(cause) <= LONGEST_CAUSE else 'stopped'})"
    return labels


def _load(file: Path) -> list[Table]:
    if not (tables := jsonl.load(file)):
        warn(f"{file} has no records yet")
    return tables


def _as_paths(path: Path) -> list[Path]:
    """Take a run's name or its job, as `ezpz runs` shows them, for its folders."""
    if os.path.lexists(path):
        return [path]
    if folders := [each for root in run_roots() if (each := Path(root, path)).exists()]:
        return folders[:1]
    if not re.fullmatch(r"\d+(?:_\d+|\[\d*\])?", str(path)):
        return [path]
    runs = choose(str(path), with_metrics=True).runs
    launches = [launch for run in runs for launch in run.launches]
    histories = [each.folder for run in runs for each in run.metrics]
    folders = histories or [each.folder for each in launches if _has_metrics(each)]
    if not folders:
        raise EzpzError(f"job {path} has shown no metric", f"ezpz report {path} says how it is")
    return folders


def _has_metrics(launch: Launch) -> bool:
    return any(each.metrics for each in launch.readings.values())


def _logs(path: Path, may_lack: bool) -> list[Path]:
    refuse_if_denied(path)
    if not path.exists():
        raise EzpzError(f"{path} does not exist", f"name a run, a metrics folder or its {LOG}")
    found = sorted(path.rglob(LOG)) or sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    for place in found or path.rglob("*"):
        refuse_if_denied(place)
    if not (found or may_lack):
        raise EzpzError(
            f"there is no {LOG} in or under {path}, and no run there has shown a metric",
            "name a run that prints its loss or writes it to a table, or the folder of a History",
        )
    return found
