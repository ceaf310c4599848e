"""One job of an `--until-done` run. The job script hands over to this, which runs the script again.

Later jobs wait for this one, so that the run survives even this node. They start however it ends,
so they are withdrawn as soon as the run is over. If this process is killed before it can do that,
the next job asks the scheduler what happened.

The scripts of release 0.1.0 run `python -m ezpz.submit.until_done STEM`, a stored format.

Slurm says why it ended a job, and the script has --no-requeue, so a successor follows a preemption.
PBS sends the same SIGTERM for qdel and for the wall time, so one within CLOCK_SLACK of the limit is
taken for the wall time. A job that PBS requeues keeps its id, and counts once towards --max-jobs.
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
from ezpz.scheduler.interface import Unanswered
from ezpz.scheduler.jobs import TERMINATED, End, without_server
from ezpz.scheduler.named import scheduler_named
from ezpz.store.starts import only_repeated
from ezpz.store.submission import UNFINISHED, Progress, SubmissionFiles, last_line, write
from ezpz.submit.queueing import WAITING_JOBS, job_variables, send
from ezpz.submit.script import INSIDE

SIGNAL_DELAY = 2.0
SUBMITTER_TAKES = 120.0  # to queue the jobs that follow the first
CLOCK_SLACK = 30.0  # at most a tenth of the wall time
PASSED_ON = (signal.SIGTERM, *WARNINGS)
TOLD_TO_END = "was told to end"
MOST_REPEATS = 2


def main(stem: str) -> int:
    try:
        return RunningJob(stem).run()
    except EzpzError as error:
        messages.error(f"the run ends: {error.cause}", error.fix)
        return 1


class RunningJob:
    def __init__(self, stem: str) -> None:
        self.stem, self.began = stem, time.time()
        files = SubmissionFiles(stem)
        deadline = self.began + (0 if files.progress.jobs else SUBMITTER_TAKES)
        while files.record.successors is None and time.time() < deadline:
            time.sleep(0.2)
            os.listdir(files.stem.parent)  # a listing gets past NFS's cache
            files = SubmissionFiles(stem)
        self.signals = SignalPipe((signal.SIGCHLD, *PASSED_ON))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        self.record, self.progress = files.record, files.progress
        self.scheduler = scheduler_named(self.record.scheduler)
        self.is_slurm = self.record.scheduler == "slurm"
        self.job = os.environ["SLURM_JOB_ID" if self.is_slurm else "PBS_JOBID"]
        self.mark = Path(unfinished.mark_path(stem))
        self.was_warned = False
        self.end: End | None = None  # once the scheduler is ending this job
        self.was_told_to_end = False
        search = os.environ.get("PATH", os.defpath).split(os.pathsep)
        if self.record.scheduler_folder not in ("", *search):
            os.environ["PATH"] = os.pathsep.join([*search, self.record.scheduler_folder])

    def run(self) -> int:
        status = 0
        if self._take_over():
            most = self.record.max_jobs
            messages.info(f"job {len(self.progress.jobs)} of at most {most} for this run")
            self._queue_more()
            status = self._run_script()
            self._conclude(status)
        if self.end is not End.REQUEUED:  # or --follow would leave a log that is not complete
            print(last_line(without_server(self.job), str(status)), flush=True)
        return status

    def _save(self, progress: Progress) -> bool:
        self.progress = progress
        try:
            write(self.stem, progress)
        except OSError as error:
            messages.warn_once(f"cannot write {self.stem}.progress: {error.strerror}")
            return False
        return True

    def _take_over(self) -> bool:
        """Make this the run's current job. Return False if it has nothing to do."""
        progress, number = self.progress, without_server(self.job)
        jobs, waiting = progress.jobs, progress.waiting
        if jobs and number == without_server(jobs[-1]):  # PBS has requeued it
            self._save(Progress(jobs).with_waiting(*waiting))
            return True
        numbers = list(map(without_server, waiting))
        # A submission that got no answer, or was broken off, may have queued this job.
        may_be_unlisted = progress.unanswered or self.record.successors is None
        if number not in numbers:
            for other in () if progress.outcome else (*jobs[-1:], *waiting):
                if not self.scheduler.status(other).is_over:
                    messages.say(f"job {other} is at work on this run, or waits to be")
                    return False
            if not may_be_unlisted:  # the script was submitted by hand
                self._save(Progress((self.job,)))
                return True
        at = numbers.index(number) if number in numbers else len(numbers)
        self.progress = progress.with_waiting(*waiting[at + 1 :])._replace(
            unanswered=progress.unanswered and number in numbers
        )
        if progress.outcome:
            messages.say(f"the run has ended already: {progress.cause}")
            self._withdraw_the_rest()
            return False
        for job in (*jobs[-1:], *waiting[:at]):
            told = self.scheduler.status(job)
            if told.was_withdrawn(has_begun=job in jobs):
                self._end_run(
                    "stopped",
                    f"job {job} {told.withdrawal}",
                    TERMINATED if told.end else UNFINISHED,
                )
                return False
        for job in waiting[:at]:
            messages.say(f"job {job} ended before its script began; this job takes its place")
        self._save(self.progress._replace(jobs=(*jobs, self.job)))
        return True

    def _queue_more(self) -> None:
        wanted = min(WAITING_JOBS, self.record.max_jobs - len(self.progress.jobs))
        # Without a record, the next job would count from 1, and the run would never end.
        if not self.record.nodes_can_submit or not self._save(self.progress):
            return
        # What Slurm says about this job must not reach the next one, which inherits the rest.
        env = {name: os.environ[name] for name in os.environ.keys() - job_variables(os.environ)}
        env |= self.record.variables or {}
        # A cancellation signals sbatch too, which must live to say which job it has queued.
        signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        try:
            while len(waiting := self.progress.waiting) < wanted:
                job, _ = send(
                    self.scheduler, self.stem, self.record.flags, env, [self.job, *waiting]
                )
                if not self._save(self.progress.with_waiting(*waiting, job.id)):
                    self.scheduler.cancel(job.id)
                    self.progress = self.progress.with_waiting(*waiting)
                    break
        except EzpzError as error:
            if not self.progress.waiting:
                messages.warn(f"cannot queue the run's next job: {error.cause}")
            if isinstance(error, Unanswered):
                self._save(self.progress._replace(unanswered=True))
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)

    def _withdraw_the_rest(self) -> None:
        """Cancel the last first, so that none is released. One that stays will end at once."""
        self._save(self.progress)
        if self.progress.waiting and self.scheduler.cancel(*self.progress.waiting[::-1]):
            self._save(self.progress.with_waiting())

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
        while not self.was_told_to_end and (left := deadline - time.monotonic()) > 0:
            self._pass_signals(script, left)
        return status if status >= 0 else 128 - status

    def _pass_signals(self, script: subprocess.Popen[bytes], timeout: float) -> None:
        select.select([self.signals], [], [], timeout)
        for number in set(self.signals.take()) - {signal.SIGCHLD}:
            script.send_signal(number)
            if number == signal.SIGTERM:  # SIGKILL may come before the script has ended
                self._on_end(self._reason_for_term())
            else:
                self.was_warned = True

    def _reason_for_term(self) -> End | None:
        """Slurm gives none for --signal=TERM. PBS may give none until the job is over."""
        now, status = time.time(), self.scheduler.status_from_inside(self.job)
        if status.end or self.is_slurm:
            return status.end
        limit, began = status.limit or self.record.seconds, min(status.start or now, self.began)
        return End.TIME if now - began > limit - min(CLOCK_SLACK, limit / 10) else End.CANCELLED

    def _on_end(self, end: End | None) -> None:
        """Act on the scheduler's ending this job. Only a cancellation overrules an earlier end."""
        if self.progress.outcome or (self.was_told_to_end and end is not End.CANCELLED):
            return
        self.end, self.was_told_to_end = end, True
        if end is End.CANCELLED:
            doubt = "" if self.is_slurm else ", or passed a limit other than its time"
            self._end_run("stopped", f"job {self.job} was cancelled{doubt}", TERMINATED)
        elif end is End.MEMORY:  # so would the next
            self._end_run("failed", f"job {self.job} {end.text}", 1)
        elif end is End.REQUEUED:
            messages.say(f"job {self.job} {end.text}; the run goes on when it starts again")
            if self.record.nodes_can_submit:  # PBS holds them for ever if this one is then deleted
                self._withdraw_the_rest()
        else:
            self._go_on(end.text if end else TOLD_TO_END)

    def _conclude(self, status: int) -> None:
        # Slurm ends a job's steps first, so the script may be over before any signal comes here.
        may_be_ending = self.is_slurm and not self.progress.outcome
        if may_be_ending and (end := self.scheduler.status_from_inside(self.job).end):
            self._on_end(end)
        if self.was_told_to_end:
            return
        if why := self._why_unfinished(status):
            self._go_on(why)
        elif status:
            self._end_run("failed", f"the command ended with status {status}", status)
        else:
            self._end_run("done", f"done after {count(len(self.progress.jobs), 'job')}", 0)

    def _why_unfinished(self, status: int) -> str:
        """Say why a command that ended by itself needs another job; empty if it does not."""
        with contextlib.suppress(OSError):
            why = self.mark.read_text()
            self.mark.unlink()
            if status or why != unfinished.LOST:  # a script may have got over a lost node
                return why
        # After a warning a launch does not retry, and a sweep starts no trial. Without `B:`,
        # --signal goes to the ranks alone, and kills those that have no handler.
        died_of_it = "--signal" in self.record.flags and status - 128 in PASSED_ON
        return unfinished.WARNED if died_of_it or (status and self.was_warned) else ""

    def _go_on(self, why: str) -> None:
        jobs = len(self.progress.jobs)
        if jobs >= self.record.max_jobs:
            cause = f"unfinished after {count(jobs, 'job')} (--max-jobs); the last {why}"
            self._end_run("stopped", cause, UNFINISHED)
            return
        # A job that was preempted or lost a node may have had no time to save.
        had_its_time = why in (End.TIME.text, TOLD_TO_END, unfinished.STOPPED, unfinished.WARNED)
        if had_its_time:
            repeats = self.progress.repeats + 1 if only_repeated(self.stem, self.job) else 0
            self._save(self.progress._replace(repeats=repeats))
        if self.progress.repeats >= MOST_REPEATS:
            cause = f"{MOST_REPEATS} jobs began again from the first step, and got no further"
            self._end_run("stopped", cause, UNFINISHED)
            return
        self._queue_more()  # the queue may have been full when this job began
        if not (successor := self.progress.successor):
            self._end_run("stopped", "unfinished, and its next job could not be queued", UNFINISHED)
        elif self.scheduler.status(successor).was_withdrawn(has_begun=False):
            self.progress = self.progress.with_waiting(*self.progress.later)
            self._end_run("stopped", f"its next job, {successor}, was cancelled", TERMINATED)
        else:
            messages.say(f"job {self.job} {why}; the run goes on in job {successor}")

    def _end_run(self, outcome: str, cause: str, status: int) -> None:
        self.progress = self.progress._replace(outcome=outcome, cause=cause, status=status)
        self._withdraw_the_rest()
        messages.say(f"the run ends: {cause}")
        if status == UNFINISHED and outcome == "stopped":
            messages.say(f"to go on: {self.scheduler.submitter} {os.path.relpath(self.stem)}.sh")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
