"""Whole runs: each launch with its metrics, and the launches of an `--until-done` run as one."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ezpz.errors import EzpzError
from ezpz.scheduler import queue
from ezpz.store import run_folder, state
from ezpz.store.finding import Found
from ezpz.store.jobs import Submitted, array_of, job_id, open_submitted, without_server
from ezpz.store.metrics import SavedMetrics
from ezpz.store.reading import Run, open_run
from ezpz.store.state import State

CLOCK_SLACK = 60.0  # between the host that submits and the one that launches


@dataclass
class WholeRun:
    """It has launches; or else a History that ran without one; or else only a job."""

    launches: list[Run] = field(default_factory=list)  # in the order of their start
    metrics: list[SavedMetrics] = field(default_factory=list)  # likewise
    submitted: Submitted | None = None  # for an --until-done run, and for a job without a launch
    task: str = ""  # the id of a job without a launch

    def folder(self) -> Path | None:
        if self.launches:
            return self.launches[-1].folder
        return self.metrics[0].folder if self.metrics else None

    def command(self) -> str:
        if self.launches:
            return str(self.launches[-1].about["command"])
        if self.submitted:
            return self.submitted.submission.command
        return str(self.metrics[0].info.get("command", ""))

    def jobs(self) -> list[str]:
        """Those that it has run in, or else the one that it waits for."""
        jobs = [job_id(launch.about) for launch in self.launches]
        if self.submitted and not self.trial():
            jobs = [*map(without_server, self.submitted.progress.jobs), *jobs] or [self.task]
        elif not self.launches:
            jobs = [without_server(self.metrics[0].info.get("job", "").partition(" ")[2])]
        return list(dict.fromkeys(filter(None, jobs)))

    def trial(self) -> str:
        return _trial(self.launches[-1]) if self.launches else ""

    def started(self) -> float:
        if self.launches:
            return self.launches[0].started()
        return self.submitted.submission.submitted if self.submitted else self.metrics[0].started

    def seconds(self) -> float | None:
        """Without the waits between its jobs."""
        if self.launches:
            return sum(launch.seconds() for launch in self.launches)
        if not self.metrics:
            return None
        first = self.metrics[0]
        return float(first.info.get("seconds", max(first.last_written() - first.started, 0)))

    def last_step(self) -> int | None:
        """The furthest that a History came, in the last attempt that recorded any."""
        for attempt in self.attempts()[::-1]:
            if steps := [step for each in attempt if (step := each.last_step()) is not None]:
                return max(steps)
        return None

    def last_value(self, metric: str) -> float | None:
        for attempt in self.attempts()[::-1]:
            for each in sorted(attempt, key=SavedMetrics.last_written, reverse=True):
                if (value := each.last_value(metric)) is not None:
                    return value
        return None

    def attempts(self) -> list[list[SavedMetrics]]:
        """The Histories of each start of the program."""
        starts: dict[object, list[SavedMetrics]] = {}
        for each in self.metrics:
            starts.setdefault((each.info.get("launch"), each.attempt), []).append(each)
        return list(starts.values())

    def split(self) -> list["WholeRun"]:
        """Each of its launches, as a run of its own."""
        names = [os.path.basename(each.info.get("launch", "")) for each in self.metrics]
        pairs = list(zip(names, self.metrics, strict=True))
        return [
            WholeRun([launch], [each for name, each in pairs if name == launch.folder.name])
            for launch in self.launches
        ]

    def state(self) -> State:
        last = self.launches[-1].state() if self.launches else None
        if not self.submitted:
            return last or state.history_state(self.metrics[0].info, self.metrics[0].last_written())
        submission, progress = self.submitted.submission, self.submitted.progress
        if last and (last.name == "running" or (self.trial() and last.name in ("done", "failed"))):
            return last
        if progress.outcome:
            return last if last and self.trial() else state.final_state(progress, last)
        if last and last.name == "done":  # the job's script may have had more to do
            last = None
        jobs = progress.all_jobs() or [self.task or submission.job]
        for job in jobs:
            now = queue.state(submission.scheduler, job)
            if now == "running" and not self.trial() and not (last and self._has_launched_in(job)):
                return State("running")
            if now == "queued":
                cause = f"goes on in job {without_server(job)}" if self.launches else ""
                return State("queued", cause)
        return last or _unrecorded_end(self.submitted, jobs[-1])

    def _has_launched_in(self, job: str) -> bool:
        return any(job_id(launch.about) == without_server(job) for launch in self.launches)


def join(found: Found, with_jobs: bool = True) -> list[WholeRun]:
    """In the order of their start. `with_jobs` adds the jobs that have no launch."""
    metrics = _by_launch(found)
    until_done = {each.stem.name: each for each in found.submissions if each.submission.max_jobs}
    runs: dict[object, WholeRun] = {}
    for launch in sorted(found.launches, key=lambda each: (each.started(), _number(each.folder))):
        stem = os.path.basename(launch.about.get("until_done", ""))
        run = runs.setdefault((stem, _trial(launch)) if stem else launch.folder, WholeRun())
        run.submitted = until_done.get(stem)
        run.launches.append(launch)
        run.metrics += metrics.pop(launch.folder, [])
    whole = [*runs.values(), *(WholeRun(metrics=[each]) for each in metrics.get(None, []))]
    if with_jobs:
        whole += _jobs_without_a_launch(found)
    return sorted(whole, key=WholeRun.started)


def _unrecorded_end(submitted: Submitted, job: str) -> State:
    with contextlib.suppress(EzpzError):  # the run may have ended since its record was read
        if (progress := open_submitted(submitted.stem, {}).progress).outcome:
            return state.final_state(progress, None)
    return state.job_state(submitted, job)


def _trial(launch: Run) -> str:
    return str(launch.about.get("sweep", {}).get("trial", ""))


def _number(folder: Path) -> tuple[int, str]:
    """Folders of one second end in -2, -3, ... -10."""
    return len(folder.name), folder.name


def _by_launch(found: Found) -> dict[Path | None, list[SavedMetrics]]:
    """Each History under its run folder, or None. A launch that was not found yet is added."""
    folders: dict[str, Path] = {}
    for launch in found.launches:
        # Where it was made, in case the project has been moved or copied since.
        made = os.path.join(launch.about["directory"], run_folder.RUNS, launch.folder.name)
        folders[made] = folders[os.path.realpath(launch.folder)] = launch.folder
    # `finalize` may have made a copy of a folder, and only the copy has its `seconds`.
    finalized_last = sorted(found.metrics, key=lambda each: "seconds" in each.info)
    histories = {str(each.info.get("run", each.folder)): each for each in finalized_last}
    metrics: dict[Path | None, list[SavedMetrics]] = {}
    for each in sorted(histories.values(), key=lambda each: (each.attempt, each.started)):
        path = each.info.get("launch", "")
        path = os.path.realpath(path) if path and path not in folders else path
        if path and path not in folders:
            with contextlib.suppress(EzpzError):
                found.launches.append(open_run(Path(path)))
                folders[path] = Path(path)
        metrics.setdefault(folders.get(path), []).append(each)
    return metrics


def _jobs_without_a_launch(found: Found) -> Iterator[WholeRun]:
    """Those that wait, that are setting up, that never got so far, or that launch nothing."""
    launched: dict[tuple[str, str], list[Run]] = {}
    for launch in found.launches:
        key = launch.about["scheduler"], array_of(job_id(launch.about))
        launched.setdefault(key, []).append(launch)
    stems = {os.path.basename(launch.about.get("until_done", "")) for launch in found.launches}
    # Job numbers come round again, and the scheduler means the latest.
    by_time = sorted(found.submissions, key=lambda each: each.submission.submitted)
    latest = {(each.submission.scheduler, array_of(each.submission.job)): each for each in by_time}
    for key, submitted in latest.items():
        submission, job = submitted.submission, without_server(submitted.submission.job)
        if submission.max_jobs:
            if submitted.stem.name not in stems:
                yield WholeRun(submitted=submitted, task=job)
            continue
        since = submission.submitted - CLOCK_SLACK
        begun = {job_id(each.about) for each in launched.get(key, []) if each.started() > since}
        listed = queue.tasks(submission.scheduler, job)
        tasks = {*listed, *submitted.logs, *begun}
        tasks = tasks - {f"{array_of(job)}[]"} or {job}  # PBS lists an array beside its tasks
        for task in sorted(tasks, key=lambda task: (len(task), task)):
            if task not in begun or listed.get(task) == "queued":  # a job may be requeued
                yield WholeRun(submitted=submitted, task=task)
