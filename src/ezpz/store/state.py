"""Is a run alive, and how did it end? Every command that shows a run asks here."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from ezpz.common.files import read_text
from ezpz.common.processes import command_of
from ezpz.common.secrets import show_command
from ezpz.diagnosis.verdict import Outcome
from ezpz.errors import EzpzError
from ezpz.scheduler.jobs import FORGOTTEN, NO_ANSWER, End, JobPhase, JobStatus, is_task
from ezpz.scheduler.slurm import end_in_log
from ezpz.store.launch import Launch, changed_at, is_live_process, was_seen_lately
from ezpz.store.metrics import SavedMetrics
from ezpz.store.run_folder import CANCELLED, SavedVerdict
from ezpz.store.submission import SubmissionFiles

# A job's end explains a launch's only if they were this close. Slurm is slow to give a node up.
ENDS_WITHIN, NODE_ENDS_WITHIN = 180.0, 3600.0

# Of several runs' states, the first in this order stands for them all.
StateName = Literal["running", "queued", "failed", "lost", "stopped", "done"]
_ORDER = ("running", "queued", "failed", "lost", "stopped", "done")


class State(NamedTuple):
    name: StateName  # `lost` is an end that nobody recorded
    cause: str = ""

    @property
    def is_over(self) -> bool:
        return self.name not in ("running", "queued")

    def __str__(self) -> str:
        return ": ".join(filter(None, self))

    @property
    def with_verb(self) -> str:
        verb = {"failed": "has", "stopped": "was"}.get(self.name, "is")
        return f"{verb} {self}"


RUNNING, DONE, SUSPENDED = State("running"), State("done"), State("queued", "its job is suspended")


def together(states: Iterable[State]) -> State:
    return min(states, key=lambda state: _ORDER.index(state.name))


def verdict_state(verdict: SavedVerdict, is_trial: bool = False) -> State:
    """Return the state of a launch that has ended. A sweep never repeats a trial that is done."""
    if verdict.job_end in list(End):
        return _ended_by(End(verdict.job_end))
    if verdict.kind is Outcome.SUCCESS and not (is_trial and verdict.hides_a_crash):
        return State("done", verdict.cause if verdict.hides_a_crash else "")
    if verdict.kind is Outcome.STOPPED:
        return State("stopped", verdict.cause)
    where = "" if verdict.rank is None else f"rank {verdict.rank} on {verdict.host}: "
    return State("failed", where + verdict.cause)


def launch_state(launch: Launch) -> State:
    is_running = launch.is_running()
    if is_running and launch.is_on_this_host:
        return RUNNING
    job = _job_at_its_end(launch, is_running)
    if job.phase is JobPhase.SUSPENDED and not launch.is_final and job.asked > launch.last_seen():
        return SUSPENDED
    if is_running and job.phase is not JobPhase.ENDED:
        return RUNNING
    if not launch.is_final:  # it may have ended since its folder was read
        with contextlib.suppress(EzpzError):
            if (again := Launch(launch.folder)).is_final:
                return launch_state(again)
    if job.end:
        return _ended_by(job.end)
    has_succeeded = launch.verdict and launch.verdict.kind is Outcome.SUCCESS
    if not has_succeeded and (cause := read_text(launch.folder / CANCELLED)):
        return State("stopped", cause)
    # Without the last word, it was killed while its ranks were saving.
    if launch.verdict and (launch.is_final or launch.verdict.kind is Outcome.STOPPED):
        return verdict_state(launch.verdict, bool(launch.info.sweep))
    seen = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(launch.last_seen()))
    return State("lost", f"its supervisor was killed (last seen {seen})")


def _job_at_its_end(launch: Launch, seems_to_run: bool) -> JobStatus:
    """Return the status of the launch's job, unless that is not of the launch's last moment."""
    if not launch.job_ends:
        return NO_ANSWER
    job, seen = launch.job_ends.statuses.get(launch.job, FORGOTTEN), launch.last_seen()
    if job.phase is JobPhase.QUEUED and job.asked > seen:
        job = JobStatus(JobPhase.ENDED, End.REQUEUED)
        if not seems_to_run:  # the scheduler forgets this when the job starts again
            launch.job_ends.keep({launch.job: job})
    most = NODE_ENDS_WITHIN if job.end is End.NODE else ENDS_WITHIN
    is_related = -ENDS_WITHIN < job.ended - seen < most if job.ended else job.is_over
    return job if is_related or job.phase is JobPhase.SUSPENDED else NO_ANSWER


def job_state(submitted: SubmissionFiles, job: str) -> State:
    """Return the state of one job or task, by what its script and the scheduler say."""
    told = submitted.job_ends.statuses.get(job, FORGOTTEN)
    status, has_started = submitted.script_status(job), job in submitted.started_jobs
    if told.phase is JobPhase.SUSPENDED:
        return SUSPENDED
    # The answer may be from before the job began, which --until-done notes in its progress.
    is_in_progress = has_started and submitted.record.max_jobs
    begun = Path(f"{submitted.stem}.progress") if is_in_progress else submitted.job_file(job)
    if told.phase is JobPhase.QUEUED and told.asked > changed_at(begun):
        return State(
            "queued", "; ".join(filter(None, ("requeued" if has_started else "", told.details())))
        )
    if status is None and told.phase in (JobPhase.QUEUED, JobPhase.RUNNING):
        return RUNNING
    if status is not None and told is FORGOTTEN and not is_task(job):
        submitted.job_ends.keep({job: told})
    if status == 0:
        return DONE
    see = f"; see {log}" if (log := submitted.log(job)).exists() else ""
    # A notice may be of an earlier start, unless the script has died of a signal.
    noticed = end_in_log(submitted.log_tail(job)) if status is None or status > 128 else None
    if end := told.end or noticed:
        return _ended_by(end, see)
    if status := status or told.status:
        return State("failed", f"its job ended with status {status}{see}")
    if told.status == 0 and not submitted.record.max_jobs:
        return DONE
    if told.phase is JobPhase.NO_ANSWER:
        return State("lost", "nothing has recorded its end, and the scheduler does not answer here")
    if has_started or see:
        return State("lost", f"its job has ended, and nothing recorded how{see}")
    return State("lost", "its job left the queue without any output, as after a cancellation")


def history_state(metrics: SavedMetrics) -> State:
    """Return the state of a program that ran without `ezpz launch`."""
    info, is_alive = metrics.info, was_seen_lately(metrics.last_written())
    if info.seconds is not None:  # `finalize` adds it
        return DONE
    if info.pid and info.host == os.uname().nodename:
        # Process ids come round again.
        is_same = os.path.basename(show_command(command_of(info.pid)[-1:])) in info.command
        is_alive = is_live_process(info.pid) and (is_same or is_alive)
    return RUNNING if is_alive else State("lost", "no launch or finalize() recorded its end")


def _ended_by(end: End, more: str = "") -> State:
    is_failure = end in (End.NODE, End.MEMORY)
    return State("failed" if is_failure else "stopped", f"its job {end.text}{more}")
