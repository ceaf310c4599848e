"""Jobs' ids, and what a scheduler can say of a job."""

import enum
import re
import time
from typing import NamedTuple

TERMINATED = 143  # the status after SIGTERM, with which schedulers end a job


def without_server(job: str) -> str:
    """Return the id that people see: `7`, `7_1`, `7_[2-9]` or `7[1]`."""
    return job.partition(".")[0]


def array_of(job: str) -> str:
    """Return `7` for `7_1`, `7_[2-9]`, `7[1].server` and `7[]`, and for `7` itself."""
    return re.split(r"[_\[.]", job)[0]


def is_task(job: str) -> bool:
    return array_of(job) != without_server(job)


def is_named(name: str, job: str) -> bool:
    """Tell whether what a user typed means this job, or the array that it is a task of."""
    return bool(job) and without_server(name).removesuffix("[]") in (job, array_of(job))


def tasks_in(job: str) -> list[str]:
    """Spell out a range of Slurm's, such as `7_[0-8:2,11%4]`. Any other id stands for itself."""
    if not (found := re.fullmatch(r"(\d+)_\[([\d,:-]+)(%\d+)?\]", job)):
        return [job]
    parts = re.findall(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", found[2])
    ranges = (range(int(a), int(b or a) + 1, int(step or 1)) for a, b, step in parts)
    return [f"{found[1]}_{task}" for each in ranges for task in each]


def seconds_in(clock: str) -> int:
    """Read a time such as `1-12:00:00` or `01:30:00`. Anything else is 0."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", clock)
    days, hours, minutes, seconds = map(int, found.groups("0")) if found else (0, 0, 0, 0)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


class End(str, enum.Enum):
    """Why a scheduler ends a job. Records keep the value."""

    TIME = "time"
    MEMORY = "memory"
    NODE = "node"
    PREEMPTED = "preempted"
    REQUEUED = "requeued"
    CANCELLED = "cancelled"

    @property
    def text(self) -> str:
        """Return the words that follow "the job"."""
        return {
            End.TIME: "reached its time limit",
            End.MEMORY: "ran out of memory",
            End.NODE: "lost a node",
            End.PREEMPTED: "was preempted",
            End.REQUEUED: "was put back in the queue",
            End.CANCELLED: "was cancelled",
        }[self]


class JobPhase(str, enum.Enum):
    QUEUED = "queued"
    RUNNING = "running"
    SUSPENDED = "suspended"
    ENDED = "ended"
    FORGOTTEN = "forgotten"  # the scheduler answers, and does not know the job
    NO_ANSWER = "in an unknown state"


class JobStatus(NamedTuple):
    """Times are in seconds since 1970, and 0 where the scheduler gives none."""

    phase: JobPhase
    end: End | None = None  # why the scheduler has ended it, or is ending it
    status: int | None = None  # of its script
    reason: str = ""  # why it waits, or why there is no answer, in the scheduler's words
    start: float = 0  # the expected one, while it waits
    ended: float = 0
    limit: int = 0  # its wall time in seconds
    asked: float = 0  # when the question was put, if the answer may be old
    is_undecided: bool = False  # the scheduler may not have checked it against its limits yet
    is_limited: bool = False  # it waits for a limit or a closed queue, and not for its turn
    never_starts: bool = False  # no waiting will cure that
    by_site: bool = False  # it was cancelled once it had nodes, and not by its owner

    @property
    def is_over(self) -> bool:
        return self.phase in (JobPhase.ENDED, JobPhase.FORGOTTEN)

    def was_withdrawn(self, has_begun: bool) -> bool:
        """Tell whether a cancellation of this job is to end its `--until-done` run.

        Before the job's script has begun, the site's does not count, and a forgotten end does.
        """
        if has_begun:
            return self.end is End.CANCELLED
        return self.phase is JobPhase.FORGOTTEN or (self.end is End.CANCELLED and not self.by_site)

    @property
    def withdrawal(self) -> str:
        return self.end.text if self.end else "never began, and the scheduler has forgotten why"

    def details(self) -> str:
        """Return the reason and the expected start, as in `Priority; expected to start 14:05`."""
        if self.phase is JobPhase.QUEUED and self.never_starts:
            return f"{self.reason}; it cannot start as it is"
        if self.phase is not JobPhase.QUEUED or (wait := self.start - time.time()) <= 0:
            return self.reason
        when = time.strftime("%H:%M" if wait < 43200 else "%b %d %H:%M", time.localtime(self.start))
        return "; ".join(filter(None, (self.reason, f"expected to start {when}")))

    def __str__(self) -> str:
        return f"{self.phase.value} ({self.details()})" if self.details() else self.phase.value


FORGOTTEN, NO_ANSWER = JobStatus(JobPhase.FORGOTTEN), JobStatus(JobPhase.NO_ANSWER)
