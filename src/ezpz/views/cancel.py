"""`ezpz cancel`: end a run's jobs, or only its launch where the job is not the run's alone."""

import contextlib
import shlex
import signal
import sys
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import write_atomically
from ezpz.common.processes import command_of, read_process, send_signal
from ezpz.common.text import listing, plural
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import Scheduler
from ezpz.scheduler.jobs import TERMINATED, End, JobPhase, JobStatus, array_of, is_task
from ezpz.scheduler.named import scheduler_named
from ezpz.store.choosing import is_project
from ezpz.store.finding import Found
from ezpz.store.launch import Launch
from ezpz.store.run_folder import CANCELLED
from ezpz.store.submission import SubmissionFiles, write
from ezpz.store.target import Target, find_target, job_of


def cancel(name: str) -> None:
    is_latest = not name or is_project(name)
    target = find_target(name)
    running = target.running()
    if is_latest:
        _refuse_if_unclear(target)
    is_whole_job = not target.is_one_launch or (running and not target.shares_its_job())
    # A submitted job may serve terminals, as Jupyter does. Older launches have no `logs`.
    is_typed = any(each.info.logs is not None and not each.info.is_batch for each in running)
    if is_whole_job and target.submitted and not (is_latest and is_typed):
        jobs = _cancel_submission(target, target.submitted)
    else:  # the user's own script; an interactive job is never ended
        own = {each.job: each for each in running if is_whole_job and each.info.is_batch}
        jobs = [
            job
            for job, each in own.items()
            if job_of(each) and _cancel_job(scheduler_named(each.info.scheduler), each.info.job)
        ]
    if jobs:
        for launch in running:
            _note(launch, f"its job {End.CANCELLED.text}")
        messages.say(f"cancelled {plural(len(jobs), 'job')} {listing(jobs)}")
    elif running:
        # A sweep gets one signal for all of its trials, or it would start others in their place.
        once = {(it.info.sweep.start if it.info.sweep else it.folder): it for it in running}
        for launch in once.values():
            _stop(launch, with_sweep=bool(is_whole_job))
        for launch in running:
            _note(launch, f"it {End.CANCELLED.text}")
        job = running[-1].job
        messages.say(f"told {target} to stop" + (f"; job {job} is not cancelled" if job else ""))
    else:
        messages.say(f"there is nothing to cancel: {target} has ended")
        if jobs := target.open_jobs() if target.is_one_launch else []:
            messages.say(f"its job goes on; to end that: ezpz cancel {shlex.quote(jobs[0])}")


def _refuse_if_unclear(target: Target) -> None:
    """An earlier job's launch may have begun after the user's last submission."""
    latest, own = next(Found().each_submission(), None), target.submitted
    is_typed = not own and not target.launches[-1].info.is_batch
    if not latest or is_typed or (own and own.stem.name == latest.stem.name):
        return
    if (other := find_target(job := array_of(latest.record.job))).open_jobs():
        raise EzpzError(
            f"{target} was the last to launch, and {other} the last to be submitted",
            f"name one: ezpz cancel {target.chosen.name or target.launches[-1].job}, "
            f"or ezpz cancel {job}",
        )


def _cancel_submission(target: Target, submitted: SubmissionFiles) -> list[str]:
    """Cancel its jobs, the last first, so that no successor is released. Return their ids."""
    record, stem, jobs = submitted.record, submitted.stem, target.open_jobs()
    names = jobs
    if record.max_jobs:  # PBS may hold successors after the run's end
        names = [*submitted.progress.jobs[-1:] * bool(jobs), *submitted.progress.waiting]
    elif jobs and not (target.is_one_launch or is_task(target.chosen.name.removesuffix("[]"))):
        names = [array_of(jobs[0]) + "[]" * ("[]" in record.job)]
    server = "".join(record.job.partition(".")[1:])
    names = [name if "." in name else name + server for name in names]
    ended = [job for job in names[::-1] if _cancel_job(submitted.scheduler, job, stem.name)][::-1]
    if ended and record.max_jobs:
        progress = SubmissionFiles(stem).progress  # a job that has just begun queues another
        for job in [job for job in progress.waiting if job not in names][::-1]:
            _cancel_job(submitted.scheduler, job, stem.name)
        if not (progress := SubmissionFiles(stem).progress).outcome:
            cause = f"job {ended[0]} {End.CANCELLED.text}"
            write(stem, progress._replace(outcome="stopped", cause=cause, status=TERMINATED))
    elif ended:  # with no accounting, the scheduler soon forgets why
        submitted.job_ends.keep(dict.fromkeys(jobs, JobStatus(JobPhase.ENDED, End.CANCELLED)))
    return ended


def _cancel_job(scheduler: Scheduler, job: str, script: str = "") -> bool:
    """Cancel it, unless it has ended, or another script's job has its number now."""
    files = scheduler.files(job)
    if files and files.script and script not in files.script:
        messages.warn(f"another job has the number {job} now, and is left alone")
        return False
    if not (files and files.is_array) and scheduler.status(job).is_over:
        return False
    status, said = scheduler.run(*scheduler.cancel_command(job)) if files else (1, "")
    if status != 0 and not scheduler.status(job).is_over:
        raise EzpzError(
            f"cannot cancel job {job}: {said.strip() or 'the scheduler does not answer here'}",
            "try again on a login node of its cluster",
        )
    return status == 0


def _stop(launch: Launch, with_sweep: bool) -> None:
    """Send SIGTERM to its supervisor, or to its sweep. On another node, srun does that."""
    info, (host, pid) = launch.info, launch.info.supervisor
    there = [sys.executable, "-m", __name__, str(launch.folder.resolve()), str(int(with_sweep))]
    if launch.is_on_this_host:
        process = read_process(pid)  # there is none without /proc
        if with_sweep and info.sweep:
            pid = process.parent if process else 0
        is_ezpz = "ezpz" in " ".join(command_of(pid)) if process else pid  # ids come round again
        if (is_ezpz and send_signal(pid, signal.SIGTERM)) or not launch.is_running():
            return
    elif info.scheduler == "slurm" and job_of(launch):
        place = [f"--jobid={info.job}", f"--nodelist={host.partition('.')[0]}", "-N1", "-n1"]
        srun = ["srun", *place, "--overlap", "--immediate=20", "--mpi=none", "--gres=none"]
        if scheduler_named(info.scheduler).run(*srun, *there).status == 0:
            return
    fix = "press Ctrl-C where it runs"
    if not launch.is_on_this_host:
        fix = f"ssh {host} {shlex.quote(shlex.join(there))}; or {fix}"
    raise EzpzError(f"cannot signal {launch.folder} from here: it runs on {host}", fix)


def _note(launch: Launch, cause: str) -> None:
    with contextlib.suppress(OSError):
        write_atomically(launch.folder / CANCELLED, cause)


if __name__ == "__main__":
    _launch = Launch(Path(sys.argv[1]))
    if not (_launch.is_on_this_host and _launch.is_running()):
        sys.exit(f"ezpz: {_launch.folder} does not run on this host")
    _stop(_launch, sys.argv[2] == "1")
    _note(_launch, f"it {End.CANCELLED.text}")
