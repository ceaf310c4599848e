"""One job of an `--until-done` run. The job script hands over to this, which runs the script again.

It first queues a successor that waits for this job, so that the run survives even this node. The
successor starts however this job ends, so it is withdrawn as soon as the run is over. If this
process is killed before it can do that, the successor asks the scheduler what happened.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from ezpz.cluster import unfinished
from ezpz.common import messages
from ezpz.common.signals import WARNINGS, SignalPipe
from ezpz.common.text import count
from ezpz.errors import EzpzError
from ezpz.scheduler.commands import QueuedJob, job_variables, send
from ezpz.scheduler.job_end import End, end_of, reason_for_term
from ezpz.store import submission as record
from ezpz.store.submission import UNFINISHED, Progress
from ezpz.submit.script import INSIDE, last_line

CANCELLED = 128 + signal.SIGTERM
SIGNAL_DELAY = 2.0
PASSED_ON = (signal.SIGTERM, *WARNINGS)


class RunningJob:
    def __init__(self, stem: str) -> None:
        self.signals = SignalPipe((signal.SIGCHLD, *PASSED_ON))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        self.stem, self.began = stem, time.time()
        self.submission = record.read_submission(stem)
        self.progress = record.read_progress(stem)
        self.is_slurm = self.submission.scheduler == "slurm"
        self.job = self._job(os.environ["SLURM_JOB_ID" if self.is_slurm else "PBS_JOBID"])
        self.mark = Path(unfinished.mark_path(stem))
        self.was_warned = False
        self.end: End | None = None  # once the scheduler is ending this job
        search = os.environ.get("PATH", os.defpath).split(os.pathsep)
        if self.submission.scheduler_folder not in ("", *search):
            os.environ["PATH"] = os.pathsep.join([*search, self.submission.scheduler_folder])

    def run(self) -> int:
        status = 0
        if self._take_over():
            most = self.submission.max_jobs
            messages.info(f"job {len(self.progress.jobs)} of at most {most} for this run")
            self._queue_successor()
            status = self._run_script()
            self._conclude(status)
        if self.end is not End.REQUEUED:  # or --follow would leave a log that is not complete
            print(last_line(self.job.number, str(status)), flush=True)
        return status

    def _job(self, job: str) -> QueuedJob:
        return QueuedJob(self.submission.scheduler, job)

    def _save(self, progress: Progress) -> bool:
        self.progress = progress
        try:
            record.write(self.stem, progress)
        except OSError as error:
            messages.warn_once(f"cannot write {self.stem}.progress: {error.strerror}")
            return False
        return True

    def _take_over(self) -> bool:
        """Make this the run's current job. False if it has nothing to do."""
        progress = self.progress
        jobs, successor = progress.jobs, progress.successor
        if jobs and self.job.number == self._job(jobs[-1]).number:  # PBS has requeued it
            is_waiting = successor and not self._job(successor).state().ended
            self._save(Progress(jobs, successor if is_waiting else ""))
            return True
        is_successor = self.job.number == self._job(successor).number
        if not is_successor:
            for other in () if progress.outcome else progress.all_jobs()[-2:]:
                if not self._job(other).state().ended:
                    messages.say(f"job {other} is at work on this run, or waits to be")
                    return False
            if not progress.unanswered:  # the first job, or the script was submitted by hand
                self._save(Progress((self.job.id,)))
                return True
        if progress.outcome:
            messages.say(f"the run has ended already: {progress.cause}")
            self._save(progress._replace(successor="", unanswered=False))
            return False
        if end_of(self._job(jobs[-1])) is End.CANCELLED:
            self.progress = progress._replace(successor="")
            self._end_run("stopped", f"job {jobs[-1]} was cancelled", CANCELLED)
            return False
        self._save(Progress((*jobs, self.job.id), unanswered=progress.unanswered and is_successor))
        return True

    def _queue_successor(self) -> None:
        if self.progress.successor or len(self.progress.jobs) >= self.submission.max_jobs:
            return
        if not self._save(self.progress):  # the next job would count from 1, and the run never end
            return
        # What Slurm says about this job must not reach the next one, which inherits the rest.
        env = {name: os.environ[name] for name in os.environ.keys() - job_variables(os.environ)}
        env |= self.submission.variables or {}
        script, flags = f"{self.stem}.sh", self.submission.flags
        # A cancellation signals sbatch too, which must live to say which job it has queued.
        signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        try:
            successor, _ = send(self.job.scheduler, script, flags, self.job.id, env)
        except EzpzError as error:
            messages.warn(f"cannot queue the run's next job: {error.cause}")
            if "timed out" in error.cause.lower() or "did not answer" in error.cause:
                self._save(self.progress._replace(unanswered=True))
            return
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        if not self._save(self.progress._replace(successor=successor.id)) and successor.cancel():
            self.progress = self.progress._replace(successor="")

    def _run_script(self) -> int:
        with contextlib.suppress(OSError):
            self.mark.unlink()
        env = {**os.environ, unfinished.VARIABLE: self.stem}
        # On PBS, a login shell again: `module` may be a function that the profile does not export.
        shell = ["/bin/bash"] if self.is_slurm else ["/bin/bash", "-l"]
        script = subprocess.Popen([*shell, f"{self.stem}.sh", INSIDE], env=env)
        while (status := script.poll()) is None:
            self._pass_signals(script, 1)
        # PBS signals a job's processes one by one, so the script may have died of it first.
        deadline = time.monotonic() + (SIGNAL_DELAY if status and not self.is_slurm else 0)
        self._pass_signals(script, 0)
        while not self.end and (left := deadline - time.monotonic()) > 0:
            self._pass_signals(script, left)
        return status if status >= 0 else 128 - status

    def _pass_signals(self, script: subprocess.Popen[bytes], timeout: float) -> None:
        select.select([self.signals], [], [], timeout)
        for number in set(self.signals.take()) - {signal.SIGCHLD}:
            script.send_signal(number)
            if number == signal.SIGTERM:  # SIGKILL may come before the script has ended
                self._on_end(reason_for_term(self.job, self.began, self.submission.seconds))
            else:
                self.was_warned = True

    def _on_end(self, end: End) -> None:
        """The scheduler is ending this job. Only a cancellation overrules an earlier reason."""
        if self.progress.outcome or (self.end and end is not End.CANCELLED):
            return
        self.end = end
        if end is End.CANCELLED:
            doubt = "" if self.is_slurm else ", or passed a limit other than its time"
            self._end_run("stopped", f"job {self.job.id} was cancelled{doubt}", CANCELLED)
        elif end is End.REQUEUED:
            messages.say(f"job {self.job.id} {end.value}; the run goes on when it starts again")
        else:
            self._go_on(end.value)

    def _conclude(self, status: int) -> None:
        # Slurm ends a job's steps first, so the script may be over before any signal comes here.
        if self.is_slurm and not self.progress.outcome and (end := end_of(self.job)):
            self._on_end(end)
        if self.end:
            return
        if why := self._why_unfinished(status):
            self._go_on(why)
        elif status:
            self._end_run("failed", f"the command ended with status {status}", status)
        else:
            self._end_run("done", f"done after {count(len(self.progress.jobs), 'job')}", 0)

    def _why_unfinished(self, status: int) -> str:
        """Why a command that ended by itself needs another job; empty if it does not."""
        with contextlib.suppress(OSError):
            why = self.mark.read_text()
            self.mark.unlink()
            if status or why != unfinished.LOST:  # a script may have got over a lost node
                return why
        # After a warning a launch does not retry, and a sweep starts no trial. Without `B:`,
        # --signal goes to the ranks alone, and kills those that have no handler.
        died_of_it = "--signal" in self.submission.flags and status - 128 in PASSED_ON
        return unfinished.WARNED if died_of_it or (status and self.was_warned) else ""

    def _go_on(self, why: str) -> None:
        jobs = len(self.progress.jobs)
        if jobs >= self.submission.max_jobs:
            cause = f"unfinished after {count(jobs, 'job')} (--max-jobs); the last {why}"
            self._end_run("stopped", cause, UNFINISHED)
            return
        self._queue_successor()  # the queue may have been full when this job began
        if not (successor := self.progress.successor):
            self._end_run("stopped", "unfinished, and its next job could not be queued", UNFINISHED)
        elif self._job(successor).state().ended:
            self.progress = self.progress._replace(successor="")
            self._end_run("stopped", f"its next job, {successor}, was cancelled", CANCELLED)
        else:
            messages.say(f"job {self.job.id} {why}; the run goes on in job {successor}")

    def _end_run(self, outcome: str, cause: str, status: int) -> None:
        # Saved first: a successor that cannot be withdrawn reads it, and ends at once.
        self._save(self.progress._replace(outcome=outcome, cause=cause, status=status))
        if self.progress.successor and self._job(self.progress.successor).cancel():
            self._save(self.progress._replace(successor=""))
        messages.say(f"the run ends: {cause}")
        if status == UNFINISHED and outcome == "stopped":
            again = "sbatch" if self.is_slurm else "qsub"
            messages.say(f"to go on: {again} {os.path.relpath(self.stem)}.sh")


if __name__ == "__main__":
    sys.exit(RunningJob(sys.argv[1]).run())
