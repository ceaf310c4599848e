"""One job of an `--until-done` run. The job script hands over to this, which runs the script again.

It first queues a successor that waits for this job, so that the run survives even this node. The
successor starts however this job ends, so it is withdrawn as soon as the run is over. If this
process is killed before it can do that, the successor asks the scheduler what happened.
"""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from ezpz.common import messages
from ezpz.common.text import count
from ezpz.errors import EzpzError
from ezpz.launch import run_folder
from ezpz.launch.signals import WARNINGS, SignalPipe
from ezpz.submit import record
from ezpz.submit.record import Progress
from ezpz.submit.scheduler import End, QueuedJob, send
from ezpz.submit.script import INSIDE, last_line

UNFINISHED = 75  # sysexits.h's "try again later", which `ezpz sweep` also returns
CANCELLED = 128 + signal.SIGTERM
CLOCK_SLACK = 5.0
# What Slurm says about this job must not reach the next one, which inherits the rest.
_OF_THIS_JOB = re.compile(
    r"SLURMD?_(?!CONF).*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|TMPDIR"
)


class RunningJob:
    def __init__(self, stem: str) -> None:
        self.signals = SignalPipe((signal.SIGTERM, signal.SIGCHLD, *WARNINGS))
        self.stem, self.began = stem, time.time()
        self.submission = record.read_submission(stem)
        self.progress = record.read_progress(stem)
        self.is_slurm = self.submission.scheduler == "slurm"
        self.job = self._job(os.environ["SLURM_JOB_ID" if self.is_slurm else "PBS_JOBID"])
        self.received: set[int] = set()
        self.is_saved = True
        if folder := self.submission.scheduler_folder:
            os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), folder])

    def run(self) -> int:
        status = 0
        if self._take_over():
            most = self.submission.max_jobs
            messages.info(f"job {len(self.progress.jobs)} of at most {most} for this run")
            self._queue_successor()
            status = self._run_script()
            self._conclude(status)
        print(last_line(self.job.number, str(status)), flush=True)
        return status

    def _job(self, job: str) -> QueuedJob:
        return QueuedJob(self.submission.scheduler, job)

    def _save(self, progress: Progress) -> None:
        self.progress, self.is_saved = progress, True
        try:
            record.write(self.stem, progress)
        except OSError as error:
            self.is_saved = False
            messages.warn(f"cannot write {self.stem}.progress: {error.strerror}")

    def _take_over(self) -> bool:
        """Make this the run's current job. False if the run has ended."""
        jobs, successor = self.progress.jobs, self.progress.successor
        if jobs and self.job.number == self._job(jobs[-1]).number:  # the scheduler requeued it
            is_waiting = successor and not self._job(successor).state().ended
            self._save(Progress(jobs, successor if is_waiting else ""))
        elif self.job.number == self._job(successor).number:
            if self.progress.outcome:
                messages.say(f"the run has ended already: {self.progress.cause}")
                return False
            if self._job(jobs[-1]).end() is End.CANCELLED:
                self.progress = self.progress._replace(successor="")
                self._end("stopped", f"job {jobs[-1]} was cancelled", CANCELLED)
                return False
            self._save(Progress((*jobs, self.job.id)))
        elif jobs and not self.progress.outcome and not self._job(jobs[-1]).state().ended:
            messages.say(f"job {jobs[-1]} is still at work on this run")
            return False
        else:  # the first job, or the script was submitted again by hand
            self._save(Progress((self.job.id,)))
        return True

    def _queue_successor(self) -> None:
        if self.progress.successor or len(self.progress.jobs) >= self.submission.max_jobs:
            return
        if not self.is_saved:  # the next job would count from 1 again, and the run never end
            return
        unset = list(filter(_OF_THIS_JOB.fullmatch, os.environ))
        script, flags = f"{self.stem}.sh", self.submission.flags
        try:
            successor, _ = send(self.job.scheduler, script, flags, self.job.id, unset)
        except EzpzError as error:
            messages.warn(f"cannot queue the run's next job: {error.cause}")
            return
        self._save(self.progress._replace(successor=successor.id))
        if not self.is_saved and successor.cancel():
            self.progress = self.progress._replace(successor="")

    def _run_script(self) -> int:
        shell = ["/bin/bash"] if self.is_slurm else ["/bin/bash", "-l"]
        env = {**os.environ, run_folder.UNTIL_DONE_VARIABLE: self.stem}
        script = subprocess.Popen([*shell, f"{self.stem}.sh", INSIDE], env=env)
        while True:
            status = script.poll()
            for number in set(self.signals.take()) - {signal.SIGCHLD}:
                self.received.add(number)
                script.send_signal(number)
                if number == signal.SIGTERM:  # SIGKILL may come before the script has ended
                    self._end_if_cancelled()
            if status is not None:
                return status if status >= 0 else 128 - status
            select.select([self.signals], [], [], 1)

    def _interruption(self) -> End | None:
        """Why the scheduler is ending this job, if it is."""
        if self.is_slurm and (end := self.job.end()):
            return end
        if signal.SIGTERM not in self.received:
            return None
        if self.is_slurm:  # --signal=TERM, or no answer; the successor will ask again
            return End.UNKNOWN
        # PBS gives no reason until the job is over. It requeues a job that it ends for its own.
        elapsed = max(time.time() - self.began, self.job.seconds_used())
        return End.TIME if elapsed > self.submission.seconds - CLOCK_SLACK else End.CANCELLED

    def _end_if_cancelled(self) -> End | None:
        end = self._interruption()
        if end is End.CANCELLED and not self.progress.outcome:
            self._end("stopped", f"job {self.job.id} was cancelled", CANCELLED)
        return end

    def _conclude(self, status: int) -> None:
        end = None if self.progress.outcome else self._end_if_cancelled()
        if self.progress.outcome:
            return
        if why := end.value if end else self._why_unfinished(status):
            self._go_on(why)
        elif status:
            self._end("failed", f"the command ended with status {status}", status)
        else:
            self._end("done", f"done after {count(len(self.progress.jobs), 'job')}", 0)

    def _why_unfinished(self, status: int) -> str:
        """Why a command that ended by itself needs another job; empty if it does not."""
        verdicts = self._verdicts()
        if status and any(kind == "lost" for kind, _ in verdicts):
            return End.NODE.value
        if status in (0, UNFINISHED) and ("stopped", 0) in verdicts:
            return "stopped for time"
        # A program with a handler of its own may have saved and left.
        if self.received and status in (0, UNFINISHED):
            return "ended after the warning of its time limit"
        return ""

    def _verdicts(self) -> list[tuple[str, int]]:
        """The kind and status of each launch of this job."""
        verdicts = []
        for root in run_folder.run_roots():
            for path in Path(root).glob(f"*/{run_folder.RUN}"):
                with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                    about = json.loads(path.read_bytes())
                    is_this_job = self._job(about["job"]).number == self.job.number
                    if is_this_job and about["until_done"] == self.stem:
                        verdict = json.loads(path.with_name(run_folder.VERDICT).read_bytes())
                        verdicts.append((verdict["kind"], verdict["status"]))
        return verdicts

    def _go_on(self, why: str) -> None:
        jobs = len(self.progress.jobs)
        if jobs >= self.submission.max_jobs:
            self._end("stopped", f"unfinished after {count(jobs, 'job')} (--max-jobs)", UNFINISHED)
            return
        self._queue_successor()  # the queue may have been full when this job began
        if not (successor := self.progress.successor):
            self._end("stopped", "unfinished, and its next job could not be queued", UNFINISHED)
        elif self._job(successor).state().ended:
            self.progress = self.progress._replace(successor="")
            self._end("stopped", f"its next job, {successor}, was cancelled", CANCELLED)
        else:
            messages.say(f"job {self.job.id} {why}; the run goes on in job {successor}")

    def _end(self, outcome: str, cause: str, status: int) -> None:
        # Saved first: a successor that cannot be withdrawn reads it, and ends at once.
        self._save(self.progress._replace(outcome=outcome, cause=cause, status=status))
        if self.progress.successor and self._job(self.progress.successor).cancel():
            self._save(self.progress._replace(successor=""))
        messages.say(f"the run ends: {cause}")


if __name__ == "__main__":
    sys.exit(RunningJob(sys.argv[1]).run())
