"""What the scheduler says of the jobs in a view. It is asked about all at once, and seldom."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from ezpz.scheduler.interface import JobId, Scheduler
from ezpz.scheduler.jobs import FORGOTTEN, NO_ANSWER, JobStatus, array_of

# Sites suspend accounts whose scripts ask more often than this.
ASK_INTERVAL, FIRST_QUESTIONS = 60.0, 3


class _Listing(NamedTuple):
    number: int
    given: float
    jobs: frozenset[str]
    arrays: dict[str, dict[str, JobStatus]] | None  # each job or task, under its array


_expected: dict[Scheduler, dict[str, None]] = {}
_listings: dict[Scheduler, _Listing] = {}


def expect(jobs: Iterable[JobId]) -> None:
    """Have the next question cover these jobs too."""
    for job in jobs:
        _expected.setdefault(job.scheduler, {})[job.id] = None


def statuses(job: JobId) -> dict[str, JobStatus]:
    """Return the status of a job, or of each task of its array, by the ids that people see."""
    expect([job])
    listing = _listings.get(job.scheduler)
    if (
        not listing
        or time.time() - listing.given > ASK_INTERVAL
        or (job.id not in listing.jobs and listing.number < FIRST_QUESTIONS)
    ):
        listing = _listings[job.scheduler] = _ask(job.scheduler, listing.number if listing else 0)
    if listing.arrays is None or job.id not in listing.jobs:
        return {job.number: NO_ANSWER}
    return listing.arrays.get(array_of(job.id)) or {job.number: FORGOTTEN}


def _ask(scheduler: Scheduler, questions: int) -> _Listing:
    jobs = sorted(_expected[scheduler], key=lambda job: array_of(job).zfill(20))
    asked, found = time.time(), scheduler.statuses(jobs)
    arrays: dict[str, dict[str, JobStatus]] = {}
    for job, status in (found or {}).items():
        arrays.setdefault(array_of(job), {})[job] = status._replace(asked=asked)
    # A slow answer must not be out of date as it comes.
    return _Listing(questions + 1, time.time(), frozenset(jobs), None if found is None else arrays)
