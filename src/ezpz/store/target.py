"""What `ezpz logs`, `cancel` and `rerun` act on: a run's submission, jobs, launches and logs."""

import os
from pathlib import Path
from typing import NamedTuple

from ezpz.scheduler.interface import JobFiles
from ezpz.scheduler.jobs import array_of, is_named, without_server
from ezpz.scheduler.named import scheduler_named
from ezpz.store.choosing import Chosen, choose
from ezpz.store.finding import Found
from ezpz.store.launch import SILENCE, Launch
from ezpz.store.run_folder import TRIAL_LOG
from ezpz.store.runs import Run
from ezpz.store.state import launch_state
from ezpz.store.submission import JOBS, SubmissionFiles

ASK_TIMEOUT = 20.0


class Target(NamedTuple):
    chosen: Chosen
    submitted: SubmissionFiles | None
    launches: list[Launch]  # in the order of their start
    jobs: list[str]  # or tasks, of the submission, in order
    is_one_launch: bool  # a launch was meant, and not its job or its sweep

    def __str__(self) -> str:
        if self.is_one_launch or not (self.submitted or self.launches[-1].job):
            return f"run {self.launches[-1].folder.name}"
        return f"job {self.chosen.name or self.launches[-1].job}"

    def is_trial(self) -> bool:
        return self.is_one_launch and bool(self.launches[-1].info.sweep)

    def shares_its_job(self) -> bool:
        """Tell whether it is one launch of a job that has had others, or may have."""
        if not self.is_one_launch or self.is_trial():
            return self.is_one_launch
        own = self.launches[-1]
        return not own.info.is_batch or any(
            (each.job, each.submission) == (own.job, own.submission)
            and each.folder.name != own.folder.name
            for each in Found().each_launch(os.sep, [own.folder.parent])
        )

    def running(self) -> list[Launch]:
        return [each for each in self.launches if not launch_state(each).is_over]

    def open_jobs(self) -> list[str]:
        """Return those of its jobs that wait or run, or of which nothing is known."""
        return [job for job in self.jobs if self.submitted and self.submitted.is_open(job)]

    def logs(self) -> list[Path]:
        """Return the files that hold its output so far, in order."""
        files, submitted = list[Path](), None if self.is_trial() else self.submitted
        if submitted:
            begun = submitted.started_jobs | {launch.job for launch in self.launches}
            named = (file for job in self.jobs if job in begun for file in submitted.logs(job))
            files = list(filter(Path.is_file, named))
        if not files:
            files = [file for launch in self.launches for file in logs_of(launch)]
        return list(dict.fromkeys(files))


def find_target(name: str, since: float = 0) -> Target:
    chosen = choose(name, since)
    last = max(chosen.runs, key=Run.started)
    launch = last.launches[-1] if last.launches else None
    submitted = last.submitted or (submission_of(launch) if launch else None)
    if launch and launch.job and submitted and not chosen.name:  # trials of several submissions
        return find_target(launch.job)
    launches = [each for run in chosen.runs for each in run.launches]
    if launch and launch.info.sweep and not submitted:
        start = launch.info.sweep.start
        launches = [each for each in launches if each.info.sweep and each.info.sweep.start == start]
    elif launch:  # job numbers come round again
        launches = [each for each in launches if each.submission == launch.submission]
    is_one = os.path.isdir(chosen.name)
    jobs = [each.job for each in launches]
    if submitted and submitted.record.max_jobs and not (is_one and last.trial()):
        if launch and launch.job and is_one:  # `ezpz runs` names the whole run by its last folder
            return find_target(launch.job)
        progress = submitted.progress
        latest = list(map(without_server, (*progress.jobs, *progress.waiting)))
        jobs = [*(job for job in jobs if job not in latest), *latest]
    else:
        jobs += (task for run in chosen.runs for task in run.tasks if is_named(chosen.name, task))
        jobs.sort(key=lambda job: job.zfill(40))
    return Target(chosen, submitted, launches, list(dict.fromkeys(jobs)), is_one)


def submission_of(launch: Launch) -> SubmissionFiles | None:
    """Return the submission that a launch's job came from, if its record is still there."""
    for stem in (Path(JOBS, launch.submission), launch.info.submission or launch.info.until_done):
        if launch.submission and os.path.isfile(f"{stem}.json"):
            return SubmissionFiles(stem)
    is_of_old_release = launch.job and launch.info.logs is None  # its script named no submission
    each = Found().each_submission() if is_of_old_release else ()
    return next((it for it in each if array_of(it.record.job) == array_of(launch.job)), None)


def job_of(launch: Launch) -> JobFiles | None:
    """Ask the scheduler about a launch's job. Return None if another job has its number now."""
    info = launch.info
    scheduler = scheduler_named(info.scheduler, timeout=ASK_TIMEOUT)
    if not (job := info.job and scheduler.files(info.job)):
        return None
    hosts = {host.partition(".")[0] for host in ("", info.supervisor.host, *info.hosts)}
    is_same = job.host.partition(".")[0] in hosts and 0 < job.start < launch.started + SILENCE
    return job if is_same else None


def logs_of(launch: Launch) -> list[Path]:
    """Return the files that hold one launch's output."""
    if launch.info.sweep:
        return list(filter(Path.is_file, [launch.folder / TRIAL_LOG]))
    # A submitted job's stdout is its log, but the project may have moved since.
    files = list(filter(Path.is_file, map(Path, launch.info.logs or ())))
    if not files and (submitted := submission_of(launch)):
        files = list(filter(Path.is_file, submitted.logs(launch.job)))
    if not files and launch.info.is_batch and (job := job_of(launch)):
        files = list(filter(Path.is_file, [Path(job.log)]))  # PBS moves it there at the job's end
    return files or sorted(launch.folder.glob("rank-*.log"), key=lambda each: each.name.zfill(40))
