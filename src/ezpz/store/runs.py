"""Whole runs: each launch with its metrics, and the launches of an `--until-done` run as one."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ezpz.common.text import name_ranks
from ezpz.errors import EzpzError
from ezpz.scheduler.jobs import FORGOTTEN, array_of, is_task, tasks_in, without_server
from ezpz.store import run_folder
from ezpz.store.finding import Found, folder_order
from ezpz.store.launch import Launch
from ezpz.store.metrics import SavedMetrics
from ezpz.store.readings import Metric, Readings, same_name
from ezpz.store.state import DONE, State, history_state, job_state, launch_state
from ezpz.store.submission import Progress, SubmissionFiles

HISTORY = "History"  # as the source of a metric


@dataclass
class Run:
    """It has launches; or else a History that ran without one; or else only a job."""

    launches: list[Launch] = field(default_factory=list)  # in the order of their start
    metrics: list[SavedMetrics] = field(default_factory=list)  # likewise
    submitted: SubmissionFiles | None = None  # for an --until-done run, or a job without a launch
    tasks: tuple[str, ...] = ()  # the id of a job without a launch, or of tasks that fare alike

    @property
    def task(self) -> str:
        """Those ids as one, in Slurm's way."""
        if not self.tasks[1:]:
            return "".join(self.tasks)
        numbers = name_ranks((int(task.partition("_")[2]) for task in self.tasks), len(self.tasks))
        return f"{array_of(self.tasks[0])}_[{''.join(numbers.split()[1:])}]"

    def folder(self) -> Path | None:
        if self.launches:
            return self.launches[-1].folder
        return self.metrics[0].folder if self.metrics else None

    def command(self) -> str:
        if self.launches:
            return self.launches[-1].info.command
        return self.submitted.record.command if self.submitted else self.metrics[0].info.command

    def jobs(self) -> list[str]:
        """Return the jobs that it has run in, or else the one that it waits for."""
        jobs = [launch.job for launch in self.launches]
        if self.submitted and not self.trial():
            # The progress lists only the jobs since the run last began anew.
            latest = list(map(without_server, self.submitted.progress.jobs))
            jobs = [*(job for job in jobs if job not in latest), *latest] or [self.task]
        elif not self.launches:
            jobs = [without_server(self.metrics[0].info.job.partition(" ")[2])]
        return list(dict.fromkeys(filter(None, jobs)))

    def trial(self) -> run_folder.SweepLine | None:
        return self.launches[-1].info.sweep if self.launches else None

    def started(self) -> float:
        if self.launches:
            return self.launches[0].started
        return self.submitted.record.submitted if self.submitted else self.metrics[0].started

    def seconds(self) -> float | None:
        """Return how long it has run, without the waits between its jobs."""
        if self.launches:
            return sum(launch.seconds() for launch in self.launches)
        return self.metrics[0].seconds() if self.metrics else None

    def last_step(self) -> int | None:
        """Return the furthest that a History came, in the last attempt that recorded any."""
        for attempt in self.attempts()[::-1]:
            if steps := [step for each in attempt if (step := each.last_step()) is not None]:
                return max(steps)
        return next((each.step for each in self.readings()[::-1] if each.step is not None), None)

    def last_value(self, metric: str) -> float | None:
        for attempt in self.attempts()[::-1]:
            for each in sorted(attempt, key=SavedMetrics.last_written, reverse=True):
                if (value := each.last_value(metric)) is not None:
                    return value
        return next((each.last for each in self.read(metric)[::-1]), None)

    def best_value(self, metric: str, highest: bool) -> float | None:
        """Return its lowest or highest finite value, in any start of the program."""
        values = [value for each in self.metrics for value in each.extremes(metric)]
        if not values:
            values = [
                v
                for each in self.read(metric)
                for v in (each.lowest, each.highest)
                if v is not None
            ]
        return (max if highest else min)(values) if values else self.last_value(metric)

    def source_of(self, metric: str) -> str:
        is_historys = any(each.last_value(metric) is not None for each in self.metrics)
        return (
            HISTORY if is_historys else next((each.source for each in self.read(metric)[::-1]), "")
        )

    def metric_names(self) -> set[str]:
        read = {name for each in self.readings() for name in each.metrics}
        return {name for each in self.metrics for name in each.latest_names()} or read

    def readings(self) -> list[Readings]:
        """Return what was read of the output and the tables of each start."""
        return [each for launch in self.launches for each in launch.readings.values()]

    def read(self, metric: str) -> list[Metric]:
        """Return each start's figures of a metric. Another spelling of its name will do."""
        found = [(name, each) for start in self.readings() for name, each in start.metrics.items()]
        exact = [each for name, each in found if name == metric]
        return exact or [each for name, each in found if same_name(name, metric)]

    def attempts(self) -> list[list[SavedMetrics]]:
        """Return the Histories of each start of the program."""
        starts: dict[object, list[SavedMetrics]] = {}
        for each in self.metrics:
            starts.setdefault((each.info.launch, each.attempt), []).append(each)
        return list(starts.values())

    def split(self) -> list["Run"]:
        """Return each of its launches as a run of its own."""
        pairs = [(os.path.basename(each.info.launch), each) for each in self.metrics]
        return [
            Run([launch], [each for name, each in pairs if name == launch.folder.name])
            for launch in self.launches
        ]

    def state(self) -> State:
        state = self._plain_state()
        notes = dict.fromkeys(note for each in self.readings() for note in each.notes)
        return state._replace(cause="; ".join(filter(None, (state.cause, *notes))))

    def _plain_state(self) -> State:
        last = launch_state(self.launches[-1]) if self.launches else None
        if not self.submitted:
            return last or history_state(self.metrics[0])
        if not self.submitted.record.max_jobs:
            return job_state(self.submitted, self.tasks[0])
        is_settled = self.submitted.progress.outcome or (last and last.name in ("done", "failed"))
        if last and (not last.is_over or (self.trial() and is_settled)):
            return last
        if self.submitted.progress.outcome:
            return _outcome(self.submitted.progress, last)
        # The job's script may have had more to do after a launch that ended well.
        return self._between_launches(
            self.submitted, None if last and last.name == "done" else last
        )

    def _between_launches(self, submitted: SubmissionFiles, last: State | None) -> State:
        """Return the state of an `--until-done` run that has recorded no end, from its jobs."""
        progress, statuses = submitted.progress, submitted.job_ends.statuses
        jobs = [without_server(job) for job in (*progress.jobs[-1:], *progress.waiting)]
        for job in jobs:
            now, told = job_state(submitted, job), statuses.get(job, FORGOTTEN)
            has_launched = any(launch.job == job for launch in self.launches)
            if now.name == "running" and not self.trial() and not (last and has_launched):
                return now
            if now.name == "queued":
                later = f"goes on in job {job}" if progress.jobs or job != jobs[0] else ""
                return State("queued", "; ".join(filter(None, (later, now.cause))))
            if told.was_withdrawn(has_begun=job in submitted.started_jobs):
                # The next job would see that and end, but PBS may never release it.
                left = [each for each in jobs if not statuses.get(each, FORGOTTEN).is_over]
                command = " ".join(submitted.scheduler.cancel_command(*left))
                rest = f"; to clear the queue: {command}" if left else ""
                if told.end or left:
                    return State("stopped", f"job {job} {told.withdrawal}{rest}")
        with contextlib.suppress(EzpzError):  # the run may have ended since its record was read
            if (latest := SubmissionFiles(submitted.stem).progress).outcome:
                return _outcome(latest, last)
        return last or job_state(submitted, jobs[0] if jobs else self.task)


def _outcome(progress: Progress, last_launch: State | None) -> State:
    """Return the state of an `--until-done` run that has ended."""
    if progress.outcome != "failed":
        return DONE if progress.outcome == "done" else State("stopped", progress.cause)
    if last_launch and last_launch.name == "failed":  # it knows the cause best
        return last_launch
    return State("failed", progress.cause)


def join(found: Found, with_jobs: bool = True) -> list[Run]:
    """Return the runs in the order of their start. `with_jobs` adds jobs that no launch shows."""
    metrics = _by_launch(found)
    until_done = {each.stem.name: each for each in found.submissions if each.record.max_jobs}
    runs: dict[object, Run] = {}
    for launch in sorted(
        found.launches, key=lambda each: (each.started, folder_order(each.folder))
    ):
        stem, sweep = os.path.basename(launch.info.until_done), launch.info.sweep
        run = runs.setdefault((stem, sweep and sweep.trial) if stem else launch.folder, Run())
        run.submitted = until_done.get(stem)
        run.launches.append(launch)
        run.metrics += metrics.pop(launch.folder, [])
    whole = [*runs.values(), *(Run(metrics=[each]) for each in metrics.get(None, []))]
    if with_jobs:
        whole += _jobs_without_a_launch(found)
    return sorted(whole, key=Run.started)


def _by_launch(found: Found) -> dict[Path | None, list[SavedMetrics]]:
    """Put each History under its run folder, or None. A launch that was not found yet is added."""
    folders: dict[str, Path] = {}
    for launch in found.launches if found.metrics else ():
        # Where it was made, in case the project has been moved or copied since.
        made = os.path.join(launch.info.directory, run_folder.RUNS, launch.folder.name)
        folders[made] = folders[os.path.realpath(launch.folder)] = launch.folder
    # `finalize` may have made a copy of a folder, and only the copy has its `seconds`.
    finalized_last = sorted(found.metrics, key=lambda each: each.info.seconds is not None)
    histories = {each.info.run or str(each.folder): each for each in finalized_last}
    metrics: dict[Path | None, list[SavedMetrics]] = {}
    for each in sorted(histories.values(), key=lambda each: (each.attempt, each.started)):
        path = each.info.launch
        path = os.path.realpath(path) if path and path not in folders else path
        if path and path not in folders:
            with contextlib.suppress(EzpzError):
                found.launches.append(Launch(Path(path)))
                folders[path] = Path(path)
        metrics.setdefault(folders.get(path), []).append(each)
    return metrics


def _jobs_without_a_launch(found: Found) -> Iterator[Run]:
    """Yield the jobs that have no launch, that wait again, or that went on after their launches."""
    launches: dict[tuple[str, str], list[Launch]] = {}
    for launch in found.launches:
        launches.setdefault((launch.submission, launch.job), []).append(launch)
    linked = {stem for stem, _ in launches}
    ends = [each.job_ends for each in found.submissions]  # first, so that one question covers all
    for submitted, job_ends in zip(found.submissions, ends, strict=True):
        stem, first = submitted.stem.name, without_server(submitted.record.job)
        if submitted.record.max_jobs:
            if stem not in linked:
                yield Run(submitted=submitted, tasks=(first,))
            continue
        asked = tasks_in(f"{first}_[{submitted.record.array}]") if submitted.record.array else []
        jobs = {*job_ends.statuses, *submitted.started_jobs, *asked}
        arrays = {array_of(job) for job in jobs if is_task(job) and "[]" not in job}
        jobs -= {*arrays, *(f"{each}[]" for each in arrays)}
        alike: dict[object, list[str]] = {}
        for job in sorted(jobs, key=lambda job: job.zfill(40)):
            # A script of release 0.1.0 does not name its submission.
            if own := launches.get((stem, job)) or launches.get(("", job)):
                if _says_more(job_state(submitted, job), own):
                    alike[job] = [job]
            elif "_" in job and job not in submitted.started_jobs:
                told = job_ends.statuses.get(job, FORGOTTEN)
                alike.setdefault((array_of(job), told.phase, told.end), []).append(job)
            else:
                alike[job] = [job]
        yield from (Run(submitted=submitted, tasks=tuple(each)) for each in alike.values())


def _says_more(job: State, launches: list[Launch]) -> bool:
    if job.name in ("done", "lost"):
        return False
    states = {launch_state(launch).name for launch in launches}
    return states == {"done"} or (job.name == "queued" and not states & {"queued", "running"})
