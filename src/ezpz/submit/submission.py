"""Writing a request's files, and handing them to the scheduler."""

import contextlib
import os
import re
import shutil
import sys
import time
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import hide_from_git, write_atomically
from ezpz.common.secrets import show_command
from ezpz.common.text import listing, plural
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import JobId
from ezpz.scheduler.named import scheduler_named
from ezpz.store import submission as record
from ezpz.store.records import as_json
from ezpz.store.submission import JOBS
from ezpz.submit import leftovers
from ezpz.submit.follow import follow, follow_run
from ezpz.submit.queueing import job_variables, queue_first_job, queue_successors, users_environment
from ezpz.submit.request import Request
from ezpz.submit.script import job_script, log_name, private_variables
from ezpz.submit.snapshot import SUFFIX, write_snapshot

# With these the output would not be in the one file that --follow reads.
_REDIRECTS_OUTPUT = {
    "slurm": r"-[oeDaW]|--(output|error|chdir|array|wait)\b",
    "pbs": r"-J",
    "torque": r"-t",
}


def file_stem() -> str:
    return os.path.join(JOBS, f"{time.strftime(record.STEM_TIME)}-{os.urandom(3).hex()}")


def submit(request: Request, dry_run: bool, wait: bool, keeps_snapshot: bool = False) -> int:
    if wait:
        _check_followable(request)
    for warning in request.warnings:
        messages.warn(warning)
    stem = file_stem()
    submission = _describe(request)
    script, variables = job_script(request, os.path.abspath(stem)), private_variables(request)
    if dry_run:
        sys.stdout.write(script)
        if variables:
            messages.info(f"the values of -x would be in {stem}.env, which only you can read")
        return 0
    files = {".sh": script, ".json": as_json(submission), ".env": variables}
    _write(stem, files, has_job_files=not request.max_jobs)
    if not request.is_live:
        _copy_code(os.path.abspath(stem + SUFFIX), request, keeps_snapshot)
    # Job numbers come round again, and an earlier job's last line must not pass for this one's.
    earlier = _sizes(log_name(request, "*")) if wait else {}
    job = _queue(request, stem, script, submission)

    def log_of(job: JobId) -> tuple[str, int]:
        log = log_name(request, job.number)
        return log, earlier.get(log, 0)

    messages.say(f"submitted job {job.id}; script {stem}.sh, output {log_of(job)[0]}")
    if request.max_jobs and (later := record.SubmissionFiles(stem).record.successors):
        messages.say(
            f"the run's next {plural(len(later), 'job')}, queued behind it: {listing(later)}"
        )
    leftovers.remove_unneeded(scheduler_named(request.scheduler), but=stem)
    if wait:
        return follow_run(job, stem, log_of) if request.max_jobs else follow(job, *log_of(job))
    if not (sys.stdout.isatty() and sys.stderr.isatty()):  # a terminal has just shown it
        print(job.id)
    return 0


def _check_followable(request: Request) -> None:
    for option in request.options:
        if re.match(_REDIRECTS_OUTPUT[request.scheduler], option):
            raise EzpzError(f"--follow cannot follow a job with {option}", "leave one of them out")


def _write(stem: str, files: dict[str, str], has_job_files: bool) -> None:
    """Write the files that are not empty, each under its suffix."""
    try:
        os.makedirs(stem + record.STARTED_JOBS if has_job_files else JOBS, exist_ok=True)
        hide_from_git(JOBS)
        for suffix in filter(files.get, files):
            write_atomically(stem + suffix, files[suffix])
    except OSError as error:
        raise EzpzError(
            f"cannot write the job's files in {JOBS}: {error.strerror}",
            "submit from a folder that you can write, since the job's log goes there too",
        ) from None


def _copy_code(folder: str, request: Request, is_kept: bool) -> None:
    try:
        write_snapshot(folder, request, is_kept)
    except OSError as error:  # as over a quota, which the project's size alone may bring about
        shutil.rmtree(folder, ignore_errors=True)
        messages.warn(
            f"cannot copy the code: {error.strerror}; "
            "the job will not start if you edit its code while it waits"
        )


def _describe(request: Request) -> record.Submission:
    program = shutil.which("sbatch" if request.scheduler == "slurm" else "qsub")
    return record.Submission(
        scheduler=request.scheduler,
        name=request.name,
        command=("ezpz sweep " if request.sweep else "") + show_command(request.command),
        directory=request.directory,
        submitted=time.time(),
        seconds=request.seconds,
        max_jobs=request.max_jobs,
        array="".join(
            re.findall(r"(?:^| )(?:--array[= ]|-a ?)(\S+)", " ".join(request.options))[-1:]
        ),
        host=os.uname().nodename,
        flags=_own_flags(request),
        scheduler_folder=os.path.dirname(program or ""),
        variables=job_variables(users_environment()) if request.max_jobs else {},
        successors=None if request.max_jobs else (),
        nodes_can_submit=request.nodes_can_submit,
    )


def _own_flags(request: Request) -> list[str]:
    """Return the names of the directives that no SBATCH_ variable may outrank."""
    flags = re.findall(r"(?:^| )(--[\w-]+)", " ".join(request.own_options))
    return [*flags, "--qos"] if request.queue_is_qos else flags


def _sizes(pattern: str) -> dict[str, int]:
    sizes = {}
    for file in Path().glob(pattern):
        with contextlib.suppress(OSError):
            sizes[file.name] = file.stat().st_size
    return sizes


def _queue(request: Request, stem: str, script: str, submission: record.Submission) -> JobId:
    """Queue the job, and any that follow it, and add them to the record."""
    try:
        job = queue_first_job(scheduler_named(request.scheduler), stem, script, submission.flags)
        accepted = submission._replace(job=job.id, cluster=job.scheduler.cluster)
        _record(stem, accepted)
        if request.max_jobs:
            successors = queue_successors(job, stem, script, submission)
            _record(stem, accepted._replace(successors=successors))
    except EzpzError:
        _record(stem, submission._replace(successors=()))
        Path(f"{stem}.env").unlink(missing_ok=True)
        shutil.rmtree(stem + SUFFIX, ignore_errors=True)
        raise
    return job


def _record(stem: str, submission: record.Submission) -> None:
    with contextlib.suppress(OSError):
        record.write(stem, submission)
