"""What is kept about a submission in outputs/jobs. docs/submit.md describes the files.

The submitter writes STEM.json, and each job its own STEM.jobs/ID. The jobs of an `--until-done` run
write STEM.progress, one after another. So no file has two writers at once.
"""

import contextlib
import functools
import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from ezpz.common.files import OUTPUTS, read_text, write_atomically
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import JobId, user_name
from ezpz.scheduler.jobs import FORGOTTEN, JobPhase, array_of, without_server
from ezpz.scheduler.named import scheduler_named
from ezpz.store import records
from ezpz.store.job_ends import JobEnds
from ezpz.store.launch import changed_at

JOBS = os.path.join(OUTPUTS, "jobs")
STARTED_JOBS = ".jobs"
STEM_TIME = "%Y-%m-%d-%H%M%S"  # a stem is this, a dash, and a random number
UNFINISHED = 75  # sysexits.h's "try again later", which `ezpz sweep` also returns
LOG_TAIL = 4096


class Submission(NamedTuple):
    scheduler: str
    name: str
    command: str  # without its secrets
    directory: str
    submitted: float
    seconds: int
    max_jobs: int  # 0 without --until-done
    flags: list[str]  # the names of the user's own directives
    scheduler_folder: str  # where sbatch or qsub is
    job: str = ""  # empty if the scheduler refused it
    cluster: str = ""
    array: str = ""  # its tasks, as Slurm was given them
    host: str = ""  # that it was submitted from
    variables: dict[str, str] | None = None  # the submitter's, of those that Slurm sets in a job
    successors: tuple[str, ...] | None = ()  # that the submitter queued; None while it does
    nodes_can_submit: bool = True
    given: dict[str, str] | None = None  # the variables of -x, as `public_variables` gives them
    outputs: tuple[str, ...] = ()  # Slurm's patterns for the log, and for any file of errors
    log_starts: dict[str, int] | None = None  # the sizes of logs that earlier jobs had left
    code_time: float = 0  # of a rerun: when its code was first submitted

    def log_names(self, job: str) -> list[str]:
        """Return a job's or task's files of output. What only Slurm can fill in stays as it is."""
        array, _, task = job.partition("_")
        known = {"%": "%", "x": self.name, "u": user_name(os.getuid()), "A": array}
        known |= {"a": task} if task else {"j": job}

        def filled(field: re.Match[str]) -> str:
            text = known.get(field[2], field[0])
            return text.zfill(min(int(field[1] or 0), 10)) if text.isdecimal() else text

        names = [re.sub(r"%(\d*)(.)", filled, pattern) for pattern in self.outputs]
        return names or [f"{self.name}-{job}.log"]


class Progress(NamedTuple):
    jobs: tuple[str, ...] = ()  # those that have started
    successor: str = ""  # the job that waits for the last of them
    later: tuple[str, ...] = ()  # the jobs that wait behind that one
    outcome: str = ""  # done, failed or stopped, once the run has ended
    cause: str = ""
    status: int = 0
    unanswered: bool = False  # sbatch or qsub gave no answer, but may have queued a job
    repeats: int = 0  # how many of the latest jobs began again, and got no further

    @property
    def waiting(self) -> tuple[str, ...]:
        return (self.successor, *self.later) if self.successor else ()

    def with_waiting(self, *jobs: str) -> "Progress":
        return self._replace(successor=jobs[0] if jobs else "", later=jobs[1:])


def last_line(job: str, status: str) -> str:
    """Return the line with which a job script ends its log."""
    return f"ezpz: job {job} ended with status {status}"


def write(stem: str | Path, content: Submission | Progress) -> None:
    suffix = "json" if isinstance(content, Submission) else "progress"
    write_atomically(f"{stem}.{suffix}", records.as_json(content))


class SubmissionFiles:
    """One `ezpz submit`, as its files are now."""

    def __init__(self, stem: str | Path) -> None:
        if not (record := records.read(f"{stem}.json", Submission)):
            raise EzpzError(f"the submission's record {stem}.json is gone", "submit again")
        self.stem, self.record = Path(stem), record
        self.progress = Progress()
        if record.max_jobs:
            unstarted = Progress().with_waiting(record.job, *(record.successors or ()))
            self.progress = records.read(f"{stem}.progress", Progress) or unstarted
        if self.progress.outcome not in ("", "done", "failed", "stopped"):
            raise EzpzError(
                f"{stem}.progress is damaged: it has no such outcome", "ask the scheduler"
            )
        owner = os.stat(f"{stem}.json").st_uid
        self.scheduler = scheduler_named(record.scheduler, record.cluster, owner)

    @functools.cached_property
    def started_jobs(self) -> set[str]:
        """The jobs and tasks whose script has begun, by the ids that people see."""
        if self.record.max_jobs:
            return set(map(without_server, self.progress.jobs))
        with contextlib.suppress(OSError):
            return set(os.listdir(f"{self.stem}{STARTED_JOBS}"))
        # The scripts of release 0.1.0 leave only their logs.
        job, start = without_server(self.record.job), len(f"{self.record.name}-")
        tasks = f"{glob.escape(self.record.name)}-{array_of(job)}[_[]*.log"
        own = {job} if self.log(job).exists() else set()
        return own or {log.stem[start:] for log in self.log(job).parent.glob(tasks)}

    @functools.cached_property
    def job_ends(self) -> JobEnds:
        jobs = [self.record.job]
        if self.record.max_jobs:
            jobs = (
                [] if self.progress.outcome else [*self.progress.jobs[-1:], *self.progress.waiting]
            )
        else:  # the script may have been submitted again by hand
            jobs += sorted(set(map(array_of, self.started_jobs)) - {array_of(self.record.job)})
        return JobEnds(Path(f"{self.stem}.ends"), (JobId(self.scheduler, job) for job in jobs))

    def log(self, job: str) -> Path:
        return self.logs(job)[0]

    def logs(self, job: str) -> list[Path]:
        project = Path(os.path.normpath(self.stem / "../../.."))
        return [project / name for name in self.record.log_names(job)]

    def is_open(self, job: str) -> bool:
        """Tell whether the job may yet write: neither it nor the scheduler has recorded its end."""
        told = self.job_ends.statuses.get(job, FORGOTTEN)
        waits_again = told.phase is JobPhase.QUEUED and told.asked > changed_at(self.job_file(job))
        return not told.is_over and (waits_again or self.script_status(job) is None)

    def log_tail(self, job: str) -> str:
        with contextlib.suppress(OSError), open(self.log(job), "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - LOG_TAIL, 0))
            return file.read().decode(errors="replace")
        return ""

    def job_file(self, job: str) -> Path:
        """Return the file that a job empties as it starts, and ends by writing its status to."""
        return Path(f"{self.stem}{STARTED_JOBS}", job)

    def script_status(self, job: str) -> int | None:
        """Return the status with which the job's script ended, if that says how its run did."""
        if self.record.max_jobs:
            return None
        if self.job_file(job).parent.exists():
            found = re.findall(r"^\d+$", read_text(str(self.job_file(job))))
        else:
            found = re.findall(last_line(r"\S+", r"(\d+)"), self.log_tail(job))
        return int(found[-1]) if found else None
