"""Why a scheduler ends a job. Every reason comes with the same SIGTERM."""

import contextlib
import enum
import re
import time

from ezpz.scheduler.commands import PBS_WALL_TIME, QueuedJob


class End(enum.Enum):
    TIME = "reached its time limit"
    PREEMPTED = "was preempted"
    REQUEUED = "was put back in the queue"
    NODE = "lost a node"
    CANCELLED = "was cancelled"
    UNKNOWN = "was told to end"


# The first that matches counts. While a job is being ended, its state is only COMPLETING.
_SLURM_SIGNS = {
    r"\bJobState=(TIMEOUT|DEADLINE|COMPLETING Reason=TimeLimit)": End.TIME,
    r"\bJobState=PREEMPTED|\bPreemptTime=(?!None)": End.PREEMPTED,
    r"\bJobState=(NODE_FAIL|BOOT_FAIL|COMPLETING Reason=NodeDown)": End.NODE,
    r"\bJobState=(CANCELLED|COMPLETING)": End.CANCELLED,
}
# What Slurm writes in the log of a job that it ends, which outlasts its own memory of the job.
_SLURM_NOTICE = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (?:DUE TO (\w+).*)?\*\*\*")
_SLURM_CAUSES = {
    "": End.CANCELLED,
    "SIGNAL": End.CANCELLED,
    "TIME": End.TIME,
    "PREEMPTION": End.PREEMPTED,
    "NODE": End.NODE,
}
_PBS_RERUN = ("60", "61", "62", "63")  # JOB_SUBSTATE_RERUN and its stages, in job.h
CLOCK_SLACK = 30.0  # at most a tenth of the limit


def end_of(job: QueuedJob) -> End | None:
    """Why the scheduler has ended the job, or Slurm is ending it. None if it does not say so."""
    if job.scheduler == "slurm":
        return slurm_end(job.slurm_record())
    fields = job.pbs_fields()[0]
    status = fields.get("exit_status", "")
    if status.startswith("-"):  # PBS's own doing
        return End.TIME if status == PBS_WALL_TIME else None
    return End.CANCELLED if "and terminated" in fields.get("comment", "") else None


def slurm_end(record: str) -> End | None:
    return next((end for sign, end in _SLURM_SIGNS.items() if re.search(sign, record)), None)


def end_in_log(text: str) -> End | None:
    causes = _SLURM_NOTICE.findall(text)
    return _SLURM_CAUSES.get(causes[-1]) if causes else None


def reason_for_term(job: QueuedJob, began: float, limit: int) -> End:
    """Why this job has just got SIGTERM. `began` and `limit` serve if PBS does not say them."""
    if job.scheduler == "slurm":  # with no reason, it was --signal=TERM; the successor asks again
        return end_of(job) or End.UNKNOWN
    # PBS gives no reason until the job is over.
    now, fields = time.time(), job.pbs_fields()[0]
    if fields.get("substate") in _PBS_RERUN:
        return End.REQUEUED
    with contextlib.suppress(ValueError):
        started = fields.get("stime") or fields.get("start_time", "")
        began = min(began, time.mktime(time.strptime(started)))
    if found := re.fullmatch(r"(\d+):(\d+):(\d+)", fields.get("resource_list.walltime", "")):
        limit = int(found[1]) * 3600 + int(found[2]) * 60 + int(found[3])
    return End.TIME if now - began > limit - min(CLOCK_SLACK, limit / 10) else End.CANCELLED
