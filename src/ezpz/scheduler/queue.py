"""What the scheduler says of this user's jobs. It is asked only when needed, and seldom."""

import time
from typing import Any, NamedTuple

from ezpz.scheduler import commands as scheduler
from ezpz.scheduler.job_end import End, end_of, slurm_end
from ezpz.store.jobs import array_of, job_id, without_server

ANSWER_LASTS = 15.0
# A job that has left the scheduler's list costs a question of its own.
MOST_QUESTIONS = 20


class _Answer(NamedTuple):
    asked: float
    given: float
    arrays: dict[str, dict[str, str]] | None  # the state of each job or task, by its array
    ends: dict[str, End | None]  # of the jobs that were asked about one by one


_answers: dict[str, _Answer] = {}


def is_reachable(name: str) -> bool:
    return _ask(name).arrays is not None


def tasks(name: str, job: str) -> dict[str, str]:
    """`queued`, `running` or how Slurm says it ended, for the job or for each task of its array."""
    return (_ask(name).arrays or {}).get(array_of(job), {})


def state(name: str, job: str) -> str:
    """Empty if the scheduler does not list the job."""
    return tasks(name, job).get(without_server(job), "")


def end(name: str, job: str) -> End | None:
    """Why the scheduler has ended a job. None if it did not, or no longer says."""
    if listed := state(name, job):
        return slurm_end(f"JobState={listed}")
    ends = _ask(name).ends
    if job not in ends and len(ends) < MOST_QUESTIONS and is_reachable(name):
        ends[job] = end_of(scheduler.QueuedJob(name, job))
    return ends.get(job)


def has_ended(about: dict[str, Any], last_seen: float) -> bool:
    """Has the scheduler said, since `last_seen`, that the job of this run.json does not run?"""
    name, job = about["scheduler"], about["job"]
    if not job or not is_reachable(name) or _ask(name).asked < last_seen:
        return False
    if listed := state(name, job_id(about)):
        return listed != "running"
    # The job may be another cluster's. Slurm lists its own for minutes after their end.
    # PBS does not, but its ids name their server.
    return name != "slurm" and scheduler.QueuedJob(name, job).state().ended


def _ask(name: str) -> _Answer:
    asked = time.time()
    if name not in _answers or asked - _answers[name].given > ANSWER_LASTS:
        states, arrays = scheduler.job_states(name), dict[str, dict[str, str]]()
        for job, listed in (states or {}).items():
            arrays.setdefault(array_of(job), {})[job] = listed
        _answers[name] = _Answer(asked, time.time(), None if states is None else arrays, {})
    return _answers[name]
