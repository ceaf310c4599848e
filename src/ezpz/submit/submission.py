"""Writing a request's files, and handing them to the scheduler."""

import contextlib
import os
import re
import sys
import time
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import OUTPUTS, write_atomically
from ezpz.errors import EzpzError
from ezpz.submit import variables_file
from ezpz.submit.follow import follow
from ezpz.submit.request import Request
from ezpz.submit.scheduler import QueuedJob, send
from ezpz.submit.script import job_script, log_name, private_variables

JOBS = os.path.join(OUTPUTS, "jobs")
# With these the output would not be in the one file that --follow reads.
_REDIRECTS_OUTPUT = {
    "slurm": r"-[oeDaW]|--(output|error|chdir|array|wait)\b",
    "pbs": r"-J",
    "torque": r"-t",
}
SCHEDULING_DELAY = 3.5  # Slurm schedules within 3 s of a submission


def file_stem() -> str:
    return os.path.join(JOBS, f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(3).hex()}")


def submit(request: Request, dry_run: bool, wait: bool) -> int:
    for option in request.options if wait else ():
        if re.match(_REDIRECTS_OUTPUT[request.scheduler], option):
            raise EzpzError(f"--follow cannot follow a job with {option}", "leave one of them out")
    for warning in request.warnings:
        messages.warn(warning)
    stem = file_stem()
    script, variables = (
        job_script(request, os.path.abspath(f"{stem}.env")),
        private_variables(request),
    )
    if dry_run:
        sys.stdout.write(script)
        if variables:
            messages.info(f"the values of -x would be in {stem}.env, which only you can read")
        return 0
    try:
        os.makedirs(JOBS, exist_ok=True)
        write_atomically(f"{stem}.sh", script)
        if variables:
            Path(JOBS, ".gitignore").write_text("*\n")
            write_atomically(f"{stem}.env", variables)
    except OSError as error:
        raise EzpzError(
            f"cannot write the job script in {JOBS}: {error.strerror}",
            "submit from a folder that you can write, since the job's log goes there too",
        ) from None
    # Job numbers come round again, and an earlier job's last line must not pass for this one's.
    earlier = _sizes(log_name(request, "*")) if wait else {}
    job = _queue(request, stem)
    log = log_name(request, job.number)
    messages.say(f"submitted job {job.id}; script {stem}.sh, output {log}")
    variables_file.remove_unneeded(JOBS, request.scheduler)
    if wait:
        return follow(job, log, earlier.get(log, 0))
    if not (sys.stdout.isatty() and sys.stderr.isatty()):  # a terminal has just shown it
        print(job.id)
    return 0


def _sizes(pattern: str) -> dict[str, int]:
    sizes = {}
    for file in Path().glob(pattern):
        with contextlib.suppress(OSError):
            sizes[file.name] = file.stat().st_size
    return sizes


def _queue(request: Request, stem: str) -> QueuedJob:
    values = Path(f"{stem}.env")
    try:
        job, remarks = send(request.scheduler, f"{stem}.sh", request.own_options)
        if remarks:
            print(remarks, file=sys.stderr)
        if request.scheduler == "slurm":
            _cancel_if_it_cannot_start(job, f"{stem}.sh")
    except EzpzError:
        values.unlink(missing_ok=True)
        raise
    if values.exists():
        variables_file.assign(values, job)
    return job


def _cancel_if_it_cannot_start(job: QueuedJob, script: str) -> None:
    """Cancel a job that its partition can never run, which by default Slurm accepts."""
    if job.state().cannot_start:
        time.sleep(SCHEDULING_DELAY)
        if (state := job.state()).cannot_start and job.cancel():
            raise EzpzError(
                f"job {job.id} would be {state.text} for ever, so it was cancelled",
                f"compare the directives in {script} with `scontrol show partition` and "
                "`sacctmgr show qos`; -q, -A, -t, -N, -ppn and --option change them",
            )
