"""The runs that a command's argument means: a run folder, a job's id, or else the latest."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from ezpz.common.files import OUTPUTS
from ezpz.errors import EzpzError
from ezpz.scheduler.jobs import array_of, is_named, is_task, without_server
from ezpz.store import run_folder
from ezpz.store.finding import Found
from ezpz.store.launch import SILENCE, Launch, changed_at
from ezpz.store.runs import Run, join
from ezpz.store.submission import JOBS, SubmissionFiles

CLOCK_SLACK = 3600.0  # only spares reading older runs


class Chosen(NamedTuple):
    runs: list[Run]  # in the order of their start
    name: str  # chooses the same again, whatever is launched meanwhile; empty for a sweep
    since: float = 0  # no older record belongs to them


def choose(name: str, since: float = 0, with_metrics: bool = False) -> Chosen:
    """A project's folder becomes the current one, and means its latest run."""
    if is_project(name):
        os.chdir(name)
        name = ""
    roots = run_folder.run_roots()
    paths = [Path(name)] if os.sep in name or os.path.isdir(name) else []
    if name and (paths := paths or [p for root in roots if (p := Path(root, name)).is_dir()]):
        return Chosen([Run([Launch(paths[0])])], str(paths[0]))
    sweep, job = None, ""
    if not name:
        latest = _latest()
        if isinstance(latest, SubmissionFiles):
            name, since = array_of(latest.record.job), latest.record.submitted - CLOCK_SLACK
        elif latest.info.sweep and not is_task(latest.job):
            sweep, job = latest.info.sweep, latest.job
        elif latest.submission or is_task(latest.job):
            submitted = changed_at(Path(JOBS, f"{latest.submission}.json"))
            name, since = array_of(latest.job), max(submitted - CLOCK_SLACK, 0)
        else:
            return Chosen([Run([latest])], str(latest.folder))
    found = Found(since)
    found.add_here(below="" if sweep else os.sep)  # a job's id is the same from everywhere

    def matching() -> list[Run]:
        if sweep:
            runs = [(run, run.trial()) for run in join(found)]
            return [
                run
                for run, own in runs
                if (own.file == sweep.file if own else job and run.task == job)
            ]
        return _of_the_latest_submission([run for run in join(found) if _has_job(run, name)])

    if not (runs := matching()):
        raise _nothing(found, f"job {name}")
    if with_metrics and (len(runs) > 1 or len(runs[0].launches) > 1):
        found.search(Path(OUTPUTS))
        runs = matching()
    stems = {launch.submission for run in runs for launch in run.launches}
    times = [each.record.submitted for each in found.submissions if each.stem.name in stems]
    times += [run.submitted.record.submitted if run.submitted else run.started() for run in runs]
    return Chosen(runs, name, min(times) - CLOCK_SLACK)


def running_here() -> list[Launch]:
    """Return the launches from this folder that are running, the latest first."""
    return [each for each in Found(time.time() - SILENCE).each_launch() if each.is_running()]


def is_project(name: str) -> bool:
    is_here = os.path.isdir(name) and os.path.samefile(name, os.curdir)
    has_outputs = bool(name) and os.path.isdir(os.path.join(name, OUTPUTS))
    return has_outputs or (is_here and not os.path.exists(run_folder.RUN))


def _latest() -> Launch | SubmissionFiles:
    found = Found()
    launch, submitted = next(found.each_launch(), None), next(found.each_submission(), None)
    if launch and submitted and launch.submission != submitted.stem.name:
        # A launch records whole seconds.
        launched = launch.started, changed_at(launch.folder / run_folder.RUN)
        if (int(submitted.record.submitted), changed_at(Path(f"{submitted.stem}.sh"))) > launched:
            launch = None
    if not (latest := launch or submitted):
        raise _nothing(found, "a launch or a job")
    found.warn_of_skipped()  # it may be the one that is meant
    return latest


def _has_job(run: Run, name: str) -> bool:
    waiting = run.submitted.progress.waiting if run.submitted else ()
    jobs = [*run.jobs(), *map(without_server, waiting), *run.tasks]
    return any(is_named(name, job) for job in jobs) or any(
        launch.info.job == name for launch in run.launches
    )


def _of_the_latest_submission(runs: list[Run]) -> list[Run]:
    """Leave out what an earlier job of the same id did, since ids come round again."""

    def stem(run: Run) -> str:
        if run.submitted:
            return run.submitted.stem.name
        return run.launches[-1].submission if run.launches else ""

    latest = next(filter(None, map(stem, runs[::-1])), "")
    return [run for run in runs if stem(run) in ("", latest)]


def _nothing(found: Found, what: str) -> EzpzError:
    """Say that there is none, unless it may be one of those that cannot be read."""
    return next(iter(found.skipped), None) or EzpzError(
        f"there is no record of {what} in {run_folder.run_roots()[0]} or {JOBS}",
        "go to the folder that it came from, or name its run folder; "
        "a job that ezpz did not submit is known once it starts",
    )
