"""What is kept about a submission in outputs/jobs. docs/submit.md describes the files.

The submitter writes STEM.json. The jobs of an `--until-done` run write STEM.progress, one after
another. So no file has two writers at once.
"""

import json
import os
from typing import Any, NamedTuple

from ezpz.common.files import OUTPUTS, read_whole, write_atomically

JOBS = os.path.join(OUTPUTS, "jobs")
FORMAT = 1
STEM_TIME = "%Y-%m-%d-%H%M%S"  # a stem is this, a dash, and a random number
UNFINISHED = 75  # sysexits.h's "try again later", which `ezpz sweep` also returns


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
    job: str = ""
    cluster: str = ""
    variables: dict[str, str] | None = (
        None  # the submitter's values of those that Slurm sets in a job
    )


class Progress(NamedTuple):
    jobs: tuple[str, ...] = ()  # those that have started
    successor: str = ""  # the job that waits for the last of them
    outcome: str = ""  # done, failed or stopped, once the run has ended
    cause: str = ""
    status: int = 0
    unanswered: bool = False  # sbatch or qsub gave no answer, but may have queued a job

    def all_jobs(self) -> list[str]:
        return [*self.jobs, self.successor] if self.successor else [*self.jobs]


def write(stem: str, content: Submission | Progress) -> None:
    suffix = "json" if isinstance(content, Submission) else "progress"
    write_atomically(f"{stem}.{suffix}", as_text(content))


def as_text(content: Submission | Progress) -> str:
    return json.dumps({"format": FORMAT, **content._asdict()}, indent=2) + "\n"


def read_submission(stem: str) -> Submission:
    return Submission(**_read(f"{stem}.json", Submission._fields))


def read_progress(stem: str) -> Progress:
    try:
        return Progress(**_read(f"{stem}.progress", Progress._fields))
    except FileNotFoundError:
        return Progress()


def _read(path: str, fields: tuple[str, ...]) -> dict[str, Any]:
    content = json.loads(read_whole(path))
    return {name: content[name] for name in fields if name in content}
