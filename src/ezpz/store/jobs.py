"""Jobs: the ids that people see, and what `ezpz submit` and its job scripts have recorded."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ezpz.errors import EzpzError
from ezpz.store import submission as record
from ezpz.submit.script import last_line

LOG_TAIL = 4096
_LOG = re.compile(r"(?P<name>.*)-(?P<job>\d+(?:_\d+|\[\d+\])?)\.log")


def job_id(about: dict[str, Any]) -> str:
    """`7`, or for a task of an array `7_1` (Slurm) or `7[1]` (PBS), from a run.json."""
    if about["scheduler"] == "slurm" and about.get("array_job"):
        return f"{about['array_job']}_{about['array_task']}"
    return without_server(about["job"])


def without_server(job: str) -> str:
    return job.partition(".")[0]


def array_of(job: str) -> str:
    """`7` for `7_1`, `7_[2-9]`, `7[1].server` and `7[]`; and for a job `7` that is no array."""
    return re.split(r"[_\[.]", job)[0]


def is_task(job: str) -> bool:
    return array_of(job) != without_server(job)


def is_named(name: str, job: str) -> bool:
    """Does what a user typed mean this job, or the array that it is a task of?"""
    return bool(job) and without_server(name).removesuffix("[]") in (job, array_of(job))


class Submitted(NamedTuple):
    """One `ezpz submit`."""

    stem: Path
    submission: record.Submission
    progress: record.Progress
    logs: dict[str, Path]  # by the id of the job or the task


def open_submitted(stem: Path, logs: dict[tuple[str, str], dict[str, Path]]) -> Submitted:
    try:
        submission, progress = record.read_submission(str(stem)), record.read_progress(str(stem))
        if progress.outcome not in ("", "done", "failed", "stopped"):
            raise ValueError(f"outcome {progress.outcome!r}")
        texts = [submission.command, submission.scheduler, progress.cause, *progress.all_jobs()]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a field is not text")
        submission = submission._replace(submitted=float(submission.submitted))
        own_logs = logs.get((submission.name, array_of(submission.job)), {})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise EzpzError(f"{stem}.json is damaged: {error!r:.200}", "ask the scheduler") from None
    return Submitted(stem, submission, progress, own_logs)


def logs_in(project: Path) -> dict[tuple[str, str], dict[str, Path]]:
    """The output files of the jobs that were submitted there, by their name and array."""
    logs: dict[tuple[str, str], dict[str, Path]] = {}
    with contextlib.suppress(OSError):
        for log in filter(None, map(_LOG.fullmatch, os.listdir(project))):
            key = log["name"], array_of(log["job"])
            logs.setdefault(key, {})[log["job"]] = project / log[0]
    return logs


def tail_of(log: Path) -> str:
    with contextlib.suppress(OSError), open(log, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - LOG_TAIL, 0))
        return file.read().decode(errors="replace")
    return ""


def status_in(tail: str) -> int | None:
    """The status that the job script wrote as it ended."""
    statuses = re.findall(last_line(r"\S+", r"(\d+)"), tail)
    return int(statuses[-1]) if statuses else None
