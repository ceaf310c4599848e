"""Writing a request's files, and handing them to the scheduler."""

import contextlib
import glob
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatchcase

from ezpz.common import messages
from ezpz.common.files import OUTPUTS, hide_from_git, write_atomically
from ezpz.common.secrets import show_command
from ezpz.common.text import listing, plural
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import JobId, Scheduler, Unanswered
from ezpz.scheduler.named import scheduler_named
from ezpz.store import submission as record
from ezpz.store.records import as_json
from ezpz.store.run_folder import public_variables
from ezpz.store.submission import JOBS
from ezpz.submit import leftovers
from ezpz.submit.follow import follow, follow_run
from ezpz.submit.queueing import job_variables, queue_first_job, queue_successors, users_environment
from ezpz.submit.request import Request
from ezpz.submit.script import chosen_outputs, job_script, private_variables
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

    def copy_code(folder: str) -> None:
        if not request.is_live:
            _copy_code(folder, request, keeps_snapshot)

    return hand_in(stem, script, variables, submission, copy_code, wait)


def hand_in(
    stem: str,
    script: str,
    variables: str,
    submission: record.Submission,
    copy_code: Callable[[str], None],
    wait: bool,
) -> int:
    """Write the files, and queue the job. If it is refused, none of them stays."""
    scheduler, task = scheduler_named(submission.scheduler), "_*" if submission.array else ""
    made = [folder for folder in (JOBS, OUTPUTS) if not os.path.lexists(folder)]
    # Job numbers come round again, and an earlier job's lines must not pass for this one's.
    earlier = _sizes(submission.log_names(f"*{task}")[0])
    try:
        files = {".sh": script, ".json": as_json(submission), ".env": variables}
        _write(stem, files, has_job_files=not submission.max_jobs)
        copy_code(os.path.abspath(stem + SUFFIX))
        job = _queue(scheduler, stem, script, submission, earlier)
    except Unanswered:  # it may be queued after all
        _record(stem, submission._replace(successors=()))
        _remove([f"{stem}.env", stem + SUFFIX], [])
        raise
    except EzpzError:
        _remove(glob.glob(f"{stem}.*"), made)
        raise

    def log_of(job: JobId) -> tuple[str, int]:
        log = submission.log_names(job.number + task)[0]
        return log, earlier.get(log, 0)

    messages.say(f"submitted job {job.id}; script {stem}.sh, output {log_of(job)[0]}")
    if submission.max_jobs and (later := record.SubmissionFiles(stem).record.successors):
        messages.say(
            f"the run's next {plural(len(later), 'job')}, queued behind it: {listing(later)}"
        )
    leftovers.remove_unneeded(scheduler, but=stem)
    if wait:
        return follow_run(job, stem, log_of) if submission.max_jobs else follow(job, *log_of(job))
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
        given=public_variables(request.variables),
        outputs=chosen_outputs(request),
    )


def _own_flags(request: Request) -> list[str]:
    """Return the names of the directives that no SBATCH_ variable may outrank."""
    flags = re.findall(r"(?:^| )(--[\w-]+)", " ".join(request.own_options))
    return [*flags, "--qos"] if request.queue_is_qos else flags


def _remove(paths: list[str], folders: list[str]) -> None:
    """Remove a submission's files, and those of the folders that hold nothing else."""
    with contextlib.suppress(OSError):
        for path in paths:
            (shutil.rmtree if os.path.isdir(path) else os.remove)(path)
        if folders and os.listdir(JOBS) == [".gitignore"]:
            os.remove(f"{JOBS}/.gitignore")
        for folder in folders:
            os.rmdir(folder)


def _sizes(pattern: str) -> dict[str, int]:
    sizes = {}
    for file in glob.glob(pattern):
        with contextlib.suppress(OSError):
            sizes[os.path.basename(file)] = os.path.getsize(file)
    return sizes


def _queue(
    scheduler: Scheduler,
    stem: str,
    script: str,
    submission: record.Submission,
    earlier: dict[str, int],
) -> JobId:
    """Queue the job, and any that follow it, and add them to the record."""
    job = queue_first_job(scheduler, stem, script, submission.flags)
    task = "_*" if submission.array else ""
    own = os.path.basename(submission.log_names(job.number + task)[0])
    starts = {name: size for name, size in earlier.items() if name == own or fnmatchcase(name, own)}
    accepted = submission._replace(job=job.id, cluster=job.scheduler.cluster, log_starts=starts)
    _record(stem, accepted)
    if submission.max_jobs:
        _record(stem, accepted._replace(successors=queue_successors(job, stem, script, submission)))
    return job


def _record(stem: str, submission: record.Submission) -> None:
    with contextlib.suppress(OSError):
        record.write(stem, submission)
