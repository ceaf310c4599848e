"""`ezpz rerun`: a new submission, made of an earlier one's script, variables and snapshot."""

import os
import re
import shutil
import time
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import read_whole
from ezpz.errors import EzpzError
from ezpz.plan.code_snapshot import ORIGIN
from ezpz.scheduler.jobs import array_of, is_task
from ezpz.store.run_folder import SUBMISSION
from ezpz.store.starts import record_path
from ezpz.store.submission import JOBS, SubmissionFiles
from ezpz.store.target import Target, find_target
from ezpz.submit import leftovers
from ezpz.submit.snapshot import SUFFIX, repeat_snapshot
from ezpz.submit.submission import file_stem, hand_in

_RESTORES_CODE = re.compile(r"^_ezpz_restore_code .*\n", re.MULTILINE)
_DIRECTIVES = re.compile(r"(?:^#SBATCH .*\n)+", re.MULTILINE)


def rerun(name: str, is_live: bool) -> int:
    target = find_target(name)
    earlier = _submission(target)
    old, record = earlier.stem.absolute(), earlier.record
    script, variables = _saved_files(target, earlier)
    if is_live:
        script = _RESTORES_CODE.sub("", script)
    elif not os.path.exists(f"{old}{SUFFIX}/{ORIGIN}"):
        why = leftovers.rule() if _RESTORES_CODE.search(script) else "it was submitted with --live"
        raise EzpzError(
            f"there is no copy of the code that {target} ran: {why}",
            f"to run the files as they are now: ezpz rerun {target.chosen.name} --live",
        )
    if task := _task(target, earlier):
        script = _DIRECTIVES.sub(rf"\g<0>#SBATCH --array={task}\n", script, count=1)
    if not target.is_one_launch and target.open_jobs():
        messages.warn(f"{target} has not ended, and both may write the same files")
    code = "the files as they will be" if is_live else "its code as it was submitted"
    messages.info(f"repeating {target}, on {code}: {record.command}")
    if record.command.startswith("ezpz sweep "):
        messages.info("a sweep does not repeat the trials that are done")
    record = record._replace(
        job="",
        submitted=time.time(),
        code_time=0 if is_live else record.code_time or record.submitted,
        array=task or record.array,
        host=os.uname().nodename,
        successors=None if record.max_jobs else (),
    )
    os.chdir(record.directory)
    stem = file_stem()
    script = script.replace(old.name, os.path.basename(stem))

    starts = record_path(str(old), "")
    goes_on = earlier.progress.outcome != "done" and os.path.isdir(starts)
    if goes_on and "--resume-with" in script:
        messages.info("it had not finished, so it resumes, as its next job would have")

    def copy_code(folder: str) -> None:
        if goes_on:  # without --resume-with's words, it would overwrite its checkpoint
            shutil.copytree(starts, record_path(stem, ""))
        if not is_live:
            repeat_snapshot(f"{old}{SUFFIX}", folder)

    return hand_in(stem, script, variables, record, copy_code, wait=False)


def _submission(target: Target) -> SubmissionFiles:
    if not (submitted := target.submitted):
        raise EzpzError(
            f"{target} has no record of ezpz submit, so neither its flags nor its code were kept",
            f"start it as you did before; its command was: {target.launches[-1].info.command}",
        )
    if target.shares_its_job():
        what = "that sweep's trials that are not done" if target.is_trial() else "the whole job"
        raise EzpzError(
            f"{target} is only a part of its job",
            f"to run {what}: ezpz rerun {target.launches[-1].job}",
        )
    if Path(submitted.record.directory, JOBS).resolve() != submitted.stem.parent.resolve():
        raise EzpzError(
            f"{target} was submitted from {submitted.record.directory}, and its files have moved",
            f"submit it again: {submitted.record.command}",
        )
    return submitted


def _saved_files(target: Target, earlier: SubmissionFiles) -> tuple[str, str]:
    """Return the script, and the values of -x."""
    stem, fix = earlier.stem, f"submit it again: {earlier.record.command}"
    try:
        script = read_whole(f"{stem}.sh").decode(errors="replace")
        has_variables = f"{stem.name}.env" in script
        variables = read_whole(f"{stem}.env").decode(errors="replace") if has_variables else ""
    except OSError as error:
        cause = f"{target} needs {error.filename}: {error.strerror}; {leftovers.rule()}"
        raise EzpzError(cause, fix) from None
    if f"\nexport {SUBMISSION}=" not in script:
        raise EzpzError(f"{target} was submitted by an ezpz that kept too little of it", fix)
    return script, variables


def _task(target: Target, earlier: SubmissionFiles) -> str:
    """Return the index of the array's task, if only one is meant."""
    if not (target.jobs and is_task(job := target.jobs[0])):
        return ""
    if not target.is_one_launch and target.chosen.name.split("[]")[0] == array_of(job):
        return ""
    if earlier.record.scheduler != "slurm":
        raise EzpzError(
            "qsub cannot repeat one task of an array",
            f"to repeat them all: ezpz rerun {array_of(job)}",
        )
    return job.partition("_")[2]
