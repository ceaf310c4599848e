"""Writing a request's files, and handing them to the scheduler."""

import os
import re
import sys
import time
from pathlib import Path

from ezpz.errors import EzpzError
from ezpz.launch.run_folder import write_file
from ezpz.launch.submit.follow import follow, say
from ezpz.launch.submit.request import Request
from ezpz.launch.submit.scheduler import send
from ezpz.launch.submit.script import job_script, log_name, private_variables

JOBS = os.path.join("outputs", "jobs")
# With these the output would not be in the one file that --follow reads.
_DIVERTING = {
    "slurm": r"-[oeDaW]|--(output|error|chdir|array|wait)\b",
    "pbs": r"-J",
    "torque": r"-t",
}
_NEVER_STARTS = re.compile(r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints")


def file_stem() -> str:
    return os.path.join(JOBS, f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(3).hex()}")


def submit(request: Request, dry_run: bool, wait: bool) -> int:
    for option in request.options if wait else ():
        if re.match(_DIVERTING[request.scheduler], option):
            raise EzpzError(f"--follow cannot follow a job with {option}", "leave one of them out")
    for warning in request.warnings:
        say(f"warning: {warning}")
    stem = file_stem()
    script, variables = (
        job_script(request, os.path.abspath(f"{stem}.env")),
        private_variables(request),
    )
    if dry_run:
        sys.stdout.write(script)
        if variables:
            say(f"the values of -x would be in {stem}.env, which only you can read")
        return 0
    try:
        os.makedirs(JOBS, exist_ok=True)
        write_file(f"{stem}.sh", script)
        if variables:
            Path(JOBS, ".gitignore").write_text("*\n")
            write_file(f"{stem}.env", variables)
    except OSError as error:
        raise EzpzError(
            f"cannot write the job script in {JOBS}: {error.strerror}",
            "submit from a folder that you can write, since the job's log goes there too",
        ) from None
    job, remarks = send(request.scheduler, f"{stem}.sh")
    if remarks:
        print(remarks, file=sys.stderr)
    log = log_name(request, job.number)
    say(f"submitted job {job.id}; script {stem}.sh, output {log}")
    if request.scheduler == "slurm" and (reason := _NEVER_STARTS.search(job.state().text)):
        say(
            f"warning: job {job.id} asks for more than its partition allows ({reason[0]}), and "
            f"will not start\n  fix: {job.cancel_command}, and compare -N, -t and -ppn with "
            "`scontrol show partition`"
        )
    if wait:
        return follow(job, log)
    if not (sys.stdout.isatty() and sys.stderr.isatty()):  # there it has just been said
        print(job.id)
    return 0
