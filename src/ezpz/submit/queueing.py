"""Handing a submission's script to the scheduler: its first job, and those that wait for it."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Mapping, Sequence

from ezpz.cluster import inherited, unfinished
from ezpz.common import messages
from ezpz.common.secrets import is_secret_name
from ezpz.errors import EzpzError
from ezpz.plan.code_exclude import exclude_from_git
from ezpz.protocol.config import SNAPSHOT
from ezpz.scheduler.interface import Explanation, JobId, Refused, Scheduler
from ezpz.scheduler.jobs import array_of, is_task
from ezpz.store import records
from ezpz.store.submission import Submission

# Slurm schedules within 3 s of a submission. These are the pauses between looks at a new job.
SCHEDULING_PAUSES = (0.5, 1.0, 2.0)
# So many jobs of an --until-done run have yet to start. The second takes over if the nodes of the
# first fail before its script can queue another.
WAITING_JOBS = 2
# The script already holds these flags, with any SBATCH_ variable that ezpz honours applied.
IN_THE_SCRIPT = ("job-name", "account", "partition", "time", "output", "error", "export", "wait")
# SBATCH_MEM_PER_CPU outranks a script's --mem-per-cpu, and so on; these are spelt otherwise.
SBATCH_NAMES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}
# What Slurm sets in a job, or may.
_OF_A_JOB = re.compile(r"SLURMD?_.*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|TMPDIR")
# Of those, the ones that a new job would take for its own, or that sbatch reads as options.
_OF_ITS_SHAPE = re.compile(
    r"SLURM_((JOB|ARRAY|NTASKS|CPUS|GPUS|TRES|MEM_PER|HET)\w*|NPROCS|RESTART_COUNT|THREADS_PER_CORE)"
    r"|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def users_environment() -> dict[str, str]:
    """Return our variables, less those that describe the launch and the job that we are in."""
    env = dict(os.environ)
    inherited.drop(env, in_new_job=False)
    if "SLURM_JOB_ID" not in env:
        return env
    return {name: value for name, value in env.items() if not _OF_ITS_SHAPE.fullmatch(name)}


def job_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of `env` that Slurm may set in a job. Its token is not one."""
    return {k: v for k, v in env.items() if _OF_A_JOB.fullmatch(k) and not is_secret_name(k)}


def send(
    scheduler: Scheduler,
    stem: str,
    flags: Collection[str],
    env: Mapping[str, str],
    after: Sequence[str] = (),
) -> tuple[JobId, str]:
    """Queue the script. `flags` are the user's own directives, which no variable may outrank."""
    names = [*IN_THE_SCRIPT, *(flag.lstrip("-") for flag in flags)]
    if any(re.fullmatch(r"mem(-per-\w+)?", name) for name in names):  # they exclude each other
        names += ["mem", "mem-per-cpu", "mem-per-gpu"]
    unset = {f"SBATCH_{SBATCH_NAMES.get(name, name)}".upper().replace("-", "_") for name in names}
    unset |= {unfinished.VARIABLE, SNAPSHOT}  # a job that another queues is no part of its run
    job, remarks = scheduler.submit(f"{stem}.sh", {k: env[k] for k in env.keys() - unset}, after)
    with contextlib.suppress(EzpzError):
        if record := records.read(f"{stem}.json", Submission):
            exclude_from_git(record.directory, *_log_patterns(record, job.number))
    return job, remarks


def _log_patterns(record: Submission, job: str) -> list[str]:
    """Name this job's own logs, since a pattern for all jobs would hide the user's run-2024.log."""
    name, number = record.name, array_of(job)
    if record.scheduler == "slurm":
        return [f"{name}-{number}{'_[0-9]*' if record.array else ''}.log"]
    if is_task(job):
        return [rf"{name}-{number}\[*\].log", f"{name}.o{number}[.-][0-9]*"]
    return [f"{name}-{number}.log", f"{name}.o{number}"]


def queue_first_job(scheduler: Scheduler, stem: str, script: str, flags: list[str]) -> JobId:
    """Queue the job, and withdraw it if it can never start, which by default Slurm accepts."""
    try:
        job, remarks = send(scheduler, stem, flags, users_environment())
    except Refused as refusal:
        raise _error(refusal.cause, scheduler.explain(refusal.said, script)) from None
    if remarks:
        messages.write_to_stderr(remarks)
    status = job.status()
    for pause in SCHEDULING_PAUSES:
        if status.is_undecided or status.never_starts:  # the first reason may not last
            time.sleep(pause)
            status = job.status()
    if not (status.is_limited or status.never_starts):
        return job
    explained = job.scheduler.explain(status.reason, script, job.id)
    if status.is_over:
        raise _error(f"job {job.id} was dropped: {status.reason}", explained)
    if (status.never_starts or explained.is_final) and job.scheduler.cancel(job.id):
        cause = f"job {job.id} would wait for ever ({status.reason}), so it was cancelled"
        raise _error(cause, explained)
    messages.warn("; ".join(filter(None, (f"job {job.id} is {status}", explained.limit))))
    return job


def queue_successors(first: JobId, stem: str, script: str, record: Submission) -> tuple[str, ...]:
    """Queue the next job of an `--until-done` run; or all of them, where no job can do that."""
    wanted = min(record.max_jobs, WAITING_JOBS) if record.nodes_can_submit else record.max_jobs
    scheduler, jobs = first.scheduler, [first.id]
    try:
        for _ in range(wanted - 1):
            jobs.append(send(scheduler, stem, record.flags, users_environment(), jobs)[0].id)
    except EzpzError as error:
        is_full = isinstance(error, Refused) and error.is_one_too_many
        own = scheduler.own_jobs() if is_full else None
        is_alone = own and len({job.array for job in own if not job.has_ended}) == 1
        if isinstance(error, Refused) and is_alone and scheduler.cancel(*jobs[::-1]):
            limit = scheduler.explain(error.said, script).limit or error.said
            raise EzpzError(
                f"this queue takes only one job from you, so --until-done cannot go on: {limit}",
                "choose another queue or QOS, or leave --until-done out",
            ) from None
        then = "each job tries again" if record.nodes_can_submit else "the run ends there"
        messages.warn(f"cannot queue job {len(jobs) + 1} of the run, and {then}: {error.cause}")
    return tuple(job for job in jobs if job != first.id)


def _error(cause: str, explained: Explanation) -> EzpzError:
    usual = "ezpz submit --dry-run shows the directives; change the flag behind the one at fault"
    return EzpzError(
        "\n  limit: ".join(filter(None, (cause, explained.limit))), explained.fix or usual
    )
