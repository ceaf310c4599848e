"""The files that a submission needs only while its job may run: the values of -x, and the snapshot.

The job cannot remove them, since a requeued job and each task of an array read them again. So a
later submission does.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ezpz.common.files import read_text
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import Scheduler
from ezpz.scheduler.jobs import array_of
from ezpz.store.submission import JOBS, UNFINISHED, SubmissionFiles
from ezpz.submit.snapshot import SUFFIX, remove_snapshot


def remove_unneeded(scheduler: Scheduler, but: str) -> None:
    """Remove the values once the scheduler has forgotten their job, and a snapshot once it ends."""
    earlier = [each for each in _with_leftovers(but) if each.scheduler.name == scheduler.name]
    if not earlier or (known := scheduler.own_jobs()) is None:
        return
    for each in earlier:
        stem, progress = each.stem, each.progress
        jobs = set(map(array_of, (each.record.job, *each.started_jobs, *progress.waiting)))
        listed = [job for job in known if job.array in jobs or stem.name in job.script]
        if not listed:
            with contextlib.suppress(OSError):
                os.remove(f"{stem}.env")
        may_go_on = progress.status == UNFINISHED or (progress.jobs and not progress.outcome)
        if all(job.has_ended for job in listed) and not (
            may_go_on and os.path.exists(f"{stem}.sh")
        ):
            remove_snapshot(f"{stem}{SUFFIX}")


def _with_leftovers(but: str) -> Iterator[SubmissionFiles]:
    """Yield this user's submissions from this host. Clusters may share a file system."""
    files, host = [*Path(JOBS).glob("*.env"), *Path(JOBS).glob(f"*{SUFFIX}")], os.uname().nodename
    for stem in {str(file.with_suffix("")) for file in files} - {but}:
        with contextlib.suppress(OSError, EzpzError):
            found = SubmissionFiles(stem)
            # Release 0.1.0 noted the host only there.
            is_here = found.record.host == host or f"# From {host}," in read_text(f"{stem}.env")
            is_ours = found.scheduler.owner == os.getuid() and not found.record.cluster
            if found.record.job and is_here and is_ours:
                yield found
