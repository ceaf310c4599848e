"""What the scheduler says of a record's jobs. A final answer is kept, and never asked for again."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ezpz.common.files import write_atomically
from ezpz.errors import EzpzError
from ezpz.scheduler import queue
from ezpz.scheduler.interface import JobId
from ezpz.scheduler.jobs import FORGOTTEN, JobPhase, JobStatus
from ezpz.store import records


class _KeptEnds(NamedTuple):
    jobs: dict[str, JobStatus]


class JobEnds:
    def __init__(self, path: Path, jobs: Iterable[JobId]) -> None:
        self._path, self._kept = path, dict[str, JobStatus]()
        with contextlib.suppress(EzpzError):  # the scheduler may still know
            self._kept = (records.read(path, _KeptEnds) or _KeptEnds({})).jobs
        self._jobs = list(jobs)
        queue.expect(self._open_jobs())

    @functools.cached_property
    def statuses(self) -> dict[str, JobStatus]:
        """The status of each job, or of each of its tasks, by the ids that people see."""
        now, final = dict[str, JobStatus](), dict[str, JobStatus]()
        for job in self._open_jobs():
            now |= (tasks := queue.statuses(job))
            ended = {name: each for name, each in tasks.items() if each.phase is JobPhase.ENDED}
            # An array has no status of its own, so its entry only says that all tasks have ended.
            final |= {job.number: FORGOTTEN} | ended if ended == tasks else ended
        self.keep(final)
        return now | self._kept

    def keep(self, statuses: Mapping[str, JobStatus]) -> None:
        if statuses.keys() - self._kept.keys():
            self._kept = {**statuses, **self._kept}
            with contextlib.suppress(OSError):
                write_atomically(self._path, records.as_json(_KeptEnds(self._kept)))

    def _open_jobs(self) -> list[JobId]:
        return [job for job in self._jobs if job.number not in self._kept]
