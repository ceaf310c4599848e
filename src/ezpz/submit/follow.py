"""`--follow`: the queue state, then the job's output, then its status."""

import contextlib
import re
import sys
import time
from collections.abc import Callable

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.scheduler.commands import QueuedJob, State
from ezpz.store import submission as record
from ezpz.submit.script import last_line

TICK = 0.2
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # between questions to the scheduler
# A shared file system may show the end of the log this much later than the job ends.
LOG_DELAY = 3.0
REMINDER = 600.0
# PBS also says "Can Never Run" until a file system is back, or a cloud has added nodes.
CANNOT_START_LIMIT = 300.0


class Log:
    def __init__(self, path: str, job: QueuedJob, start: int) -> None:
        self.path = path
        self.start = start
        self.shown = 0
        self._tail = b""
        self._end = re.compile(last_line(re.escape(job.number), r"(\d+)\n\Z").encode())

    def show_more(self) -> int | None:
        """Copy what is new in the log to stdout. Returns the script's status once it is there."""
        # Opened each time, which is what makes NFS look again.
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as file:
            file.seek(self.start + self.shown)
            while data := file.read(1 << 16):
                self.shown += sys.stdout.buffer.write(data)
                self._tail = (self._tail + data)[-200:]
            sys.stdout.flush()
        found = self._end.search(self._tail)
        return int(found[1]) if found else None


def follow(job: QueuedJob, path: str, start: int = 0) -> int:
    """Show the job until it ends, and return its status. `start` is the log's size before it."""
    try:
        return _watch(job, Log(path, job, start))
    except KeyboardInterrupt:
        return _leave(job, path)


def follow_run(job: QueuedJob, stem: str, log_of: Callable[[QueuedJob], tuple[str, int]]) -> int:
    """Show each job of an `--until-done` run. `log_of` gives a job's `path` and `start`."""
    while True:
        path, start = log_of(job)
        try:
            status = _watch(job, Log(path, job, start))
        except KeyboardInterrupt:
            return _leave(job, path)
        progress = record.read_progress(stem)
        jobs = [job._replace(id=each) for each in progress.all_jobs()]
        numbers = [each.number for each in jobs]
        later = jobs[numbers.index(job.number) + 1 :] if job.number in numbers else []
        if progress.outcome and not (later and later[0].id in progress.jobs):
            return progress.status
        if not later:
            return status or 1
        job = later[0]


def _leave(job: QueuedJob, path: str) -> int:
    messages.say(f"job {job.id} goes on, and writes to {path}; to end it: {job.cancel_command}")
    return 130


def _watch(job: QueuedJob, log: Log) -> int:
    state, pause, due = State(""), FIRST_PAUSE, 0.0
    said = could_start_at = time.monotonic()
    while (status := log.show_more()) is None:
        if time.monotonic() < due:
            time.sleep(TICK)
        elif state.ended:
            messages.say(f"job {job.id} ended before its script did: {state.text}")
            return 1 if state.status is None else state.status
        else:
            before, state = state, job.state()
            now, is_writing = time.monotonic(), log.shown and state.text == "running"
            if (state != before or now - said > REMINDER) and not state.ended and not is_writing:
                messages.info(f"job {job.id} is {'still ' if state == before else ''}{state.text}")
                said = now
            if not state.cannot_start:
                could_start_at = now
            elif now - could_start_at > CANNOT_START_LIMIT:
                raise EzpzError(
                    f"job {job.id} cannot start, and is no longer followed: it is {state.text}",
                    f"{job.cancel_command}, and ask for what the queue allows; or leave it queued, "
                    f"and look for {log.path}",
                )
            due = now + (LOG_DELAY if state.ended else pause)
            pause = min(pause * 1.3, LONGEST_PAUSE)
    return status
