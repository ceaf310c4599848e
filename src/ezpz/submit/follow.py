"""`--follow`: the queue state, then the job's output, then its status."""

import contextlib
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import JobId
from ezpz.scheduler.jobs import FORGOTTEN, TERMINATED, End, JobPhase, JobStatus, without_server
from ezpz.scheduler.queue import ASK_INTERVAL
from ezpz.scheduler.slurm import end_in_log
from ezpz.store.submission import SubmissionFiles, last_line, write

TICK = 0.2
FIRST_PAUSES = (2.0, 4.0, 8.0, 16.0)  # between questions to the scheduler
# A shared file system may show the end of the log this much later than the job ends.
LOG_DELAY = 3.0
REMINDER = 600.0
# PBS also says "Can Never Run" until a file system is back, or a cloud has added nodes.
CANNOT_START_LIMIT = 300.0
_MAY_START_AGAIN = (End.PREEMPTED, End.REQUEUED, End.NODE)


class Log:
    def __init__(self, path: str, job: JobId | None = None, start: int = 0) -> None:
        self.path = path
        self.position, self.has_output = start, False
        self.status: int | None = None  # of the script, if that is the last that the log says
        self.end: End | None = None  # if Slurm has just written why it ends the job
        self._tail = ""
        self._last_line = re.compile(
            last_line(re.escape(job.number) if job else r"\S+", r"(\d+)\n\Z")
        )

    def show_more(self) -> bool:
        """Copy what is new in the log to stdout, and tell whether there was any."""
        before = self.position
        # Opened each time, which is what makes NFS look again.
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as file:
            file.seek(self.position)
            while data := file.read(1 << 16):
                self.position += sys.stdout.buffer.write(data)
                self._tail = (self._tail + data.decode(errors="replace"))[-4096:]
            sys.stdout.flush()
        if self.position > before:
            found, self.has_output = self._last_line.search(self._tail), True
            self.status, self.end = int(found[1]) if found else None, end_in_log(self._tail)
        return self.position > before

    def start_again(self) -> None:
        self.status, self.end, self._tail = None, None, ""


def follow(job: JobId, path: str, start: int = 0) -> int:
    """Show the job until it ends, and return its status. `start` is the log's size before it."""
    try:
        return _Follower(job, Log(path, job, start)).run()
    except KeyboardInterrupt:
        return _leave(job, path, [job.id])


def follow_run(job: JobId, stem: str, log_of: Callable[[JobId], tuple[str, int]]) -> int:
    """Show each job of an `--until-done` run. `log_of` gives a job's `path` and `start`."""

    def has_moved_on() -> bool:
        progress = SubmissionFiles(stem).progress
        return job.number not in map(without_server, (*progress.jobs[-1:], *progress.waiting))

    def waiting() -> list[str]:
        return list(map(without_server, SubmissionFiles(stem).progress.waiting))

    shown = []
    while True:
        path, start = log_of(job)
        follower = _Follower(job, Log(path, job, start), has_moved_on)
        try:
            status = follower.run()
        except KeyboardInterrupt:
            return _leave(job, path, [*waiting()[::-1], job.number])
        shown.append(job.number)
        progress = SubmissionFiles(stem).progress
        started, later = (
            [each for each in jobs if without_server(each) not in shown]
            for jobs in (progress.jobs, progress.waiting)
        )
        if progress.outcome and not started:
            return progress.status
        has_begun = job.number in map(without_server, progress.jobs)
        is_cancelled = follower.seen.end is End.CANCELLED and (
            has_begun or not follower.seen.by_site
        )
        if is_cancelled and not started:  # the next job would end the run, if PBS ever released it
            status, cause = TERMINATED, f"job {job.id} was cancelled"
            write(
                stem,
                progress.with_waiting()._replace(outcome="stopped", cause=cause, status=status),
            )
            if later:
                job.scheduler.cancel(*later[::-1])
            return status
        if not (started or later):
            return status or 1
        job = job._replace(id=[*started, *later][0])


def _leave(job: JobId, path: str, jobs: list[str]) -> int:
    command = " ".join(job.scheduler.cancel_command(*dict.fromkeys(jobs)))
    messages.say(f"job {job.id} goes on, and writes to {path}; to end it: {command}")
    return 130


def _pauses() -> Iterator[float]:
    return itertools.chain(FIRST_PAUSES, itertools.repeat(ASK_INTERVAL))


class _Follower:
    """It asks the scheduler only while the log stands still, and once more at the log's end."""

    def __init__(self, job: JobId, log: Log, is_over: Callable[[], bool] = bool) -> None:
        self.job, self.log, self._is_over = job, log, is_over
        self.seen = FORGOTTEN  # the scheduler's last word
        self._said, self._said_at = "", time.monotonic()
        self._could_start_at = time.monotonic()

    def run(self) -> int:
        log, pauses, pause, due = self.log, _pauses(), FIRST_PAUSES[0], 0.0
        for tick in itertools.count(1):
            if log.show_more():
                if log.end or log.status is not None:
                    pauses, pause = _pauses(), FIRST_PAUSES[0]
                due = 0 if log.status is not None else time.monotonic() + pause
            is_over = tick % 10 == 0 and self._is_over()
            if time.monotonic() >= due or is_over:
                self.seen = self.job.status()
                if self.seen.phase is JobPhase.QUEUED:
                    log.start_again()
                is_uncertain = (self.seen.end or log.end) in _MAY_START_AGAIN
                if is_over or self.seen.is_over or (log.status is not None and not is_uncertain):
                    break
                self._tell(self.seen)
                due = time.monotonic() + (pause := next(pauses))
            time.sleep(TICK)
        return self._last_status()

    def _last_status(self) -> int:
        deadline = time.monotonic() + LOG_DELAY
        while self.log.status is None and time.monotonic() < deadline:
            time.sleep(TICK)
            self.log.show_more()
        end = self.seen.end or self.log.end
        if self.log.status is None:
            why = f"it {end.text}" if end else "the scheduler does not say why"
            why = self.seen.reason or why
            messages.say(f"job {self.job.id} ended before its script did: {why}")
            return 1 if self.seen.status is None else self.seen.status
        return self.log.status

    def _tell(self, seen: JobStatus) -> None:
        now, is_same = time.monotonic(), str(seen) == self._said
        is_writing = seen.phase is JobPhase.RUNNING and self.log.has_output
        if not is_writing and (not is_same or now - self._said_at > REMINDER):
            messages.info(f"job {self.job.id} is {'still ' if is_same else ''}{seen}")
            self._said, self._said_at = str(seen), now
        if not seen.never_starts:
            self._could_start_at = now
        elif now - self._could_start_at > CANNOT_START_LIMIT:
            command = " ".join(self.job.scheduler.cancel_command(self.job.id))
            raise EzpzError(
                f"job {self.job.id} cannot start, and is no longer followed: it is {seen}",
                f"{command}, and ask for what the queue allows; or leave it queued, "
                f"and look for {self.log.path}",
            )
