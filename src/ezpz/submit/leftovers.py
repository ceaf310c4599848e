"""The files that only a job or a rerun needs: the values of -x, and the snapshot.

The job cannot remove them, since a requeued job and each task of an array read them again. So a
later submission does, and spares those of the latest submissions.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ezpz.as_submitted.ezpz_snapshot.files import OWN
from ezpz.common.files import read_text
from ezpz.errors import EzpzError
from ezpz.plan.code_snapshot import STAND_IN
from ezpz.scheduler.interface import Scheduler
from ezpz.scheduler.jobs import array_of
from ezpz.store.launch import changed_at
from ezpz.store.submission import JOBS, UNFINISHED, SubmissionFiles
from ezpz.submit.snapshot import SUFFIX, remove_snapshot, remove_stand_ins

KEEP, USUALLY_KEPT = "EZPZ_KEEP_SUBMISSIONS", 50


def _kept() -> int:
    given = os.environ.get(KEEP, "")
    return int(given) if given.isdecimal() else USUALLY_KEPT


def rule() -> str:
    return f"ezpz keeps the code and the values of -x of the last {_kept()} submissions ({KEEP})"


def remove_unneeded(scheduler: Scheduler, but: str) -> None:
    """Remove the values once the scheduler has forgotten their job, and a snapshot once it ends."""
    records = sorted(Path(JOBS).glob("*.json"), key=changed_at, reverse=True)
    spared = {but, *(str(file.with_suffix("")) for file in records[: _kept()])}
    stand_ins = Path(JOBS).glob(f"*{SUFFIX}/{OWN}/{STAND_IN}*")
    untidy = {str(file.parents[1].with_suffix("")) for file in stand_ins} - {but}
    found = _with_leftovers(spared - untidy)
    earlier = [each for each in found if each.scheduler.name == scheduler.name]
    if not earlier or (known := scheduler.own_jobs()) is None:
        return
    for each in earlier:
        stem, progress = each.stem, each.progress
        jobs = set(map(array_of, (each.record.job, *each.started_jobs, *progress.waiting)))
        listed = [job for job in known if job.array in jobs or stem.name in job.script]
        if not listed and str(stem) not in spared:
            with contextlib.suppress(OSError):
                os.remove(f"{stem}.env")
        may_go_on = progress.status == UNFINISHED or (progress.jobs and not progress.outcome)
        if all(job.has_ended for job in listed) and not (
            may_go_on and os.path.exists(f"{stem}.sh")
        ):
            (remove_stand_ins if str(stem) in spared else remove_snapshot)(f"{stem}{SUFFIX}")


def _with_leftovers(but: set[str]) -> Iterator[SubmissionFiles]:
    """Yield this user's submissions from this host. Clusters may share a file system."""
    files, host = [*Path(JOBS).glob("*.env"), *Path(JOBS).glob(f"*{SUFFIX}")], os.uname().nodename
    for stem in {str(file.with_suffix("")) for file in files} - but:
        with contextlib.suppress(OSError, EzpzError):
            found = SubmissionFiles(stem)
            # Release 0.1.0 noted the host only there.
            is_here = found.record.host == host or f"# From {host}," in read_text(f"{stem}.env")
            is_ours = found.scheduler.owner == os.getuid() and not found.record.cluster
            if found.record.job and is_here and is_ours:
                yield found
