"""The files that a submission needs only while its job may run: the values of -x, and the snapshot.

The job cannot remove them, since a requeued job and each task of an array read them again. So a
later submission does.
"""

import contextlib
import os
import re
import socket
from pathlib import Path

from ezpz.as_submitted.ezpz_snapshot.files import OWN
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import JobId, ListedJob
from ezpz.scheduler.jobs import array_of
from ezpz.scheduler.named import scheduler_named
from ezpz.store.submission import UNFINISHED, Progress, SubmissionFiles
from ezpz.submit.snapshot import SUFFIX, remove_snapshot

_VALUES, _JOB, _READER = ".env", f"{SUFFIX}/{OWN}/job", f"{SUFFIX}/{OWN}/reader-"


def _mark(scheduler: str) -> str:
    # Clusters may share a file system, and each knows only its own jobs.
    return f"# From {socket.gethostname()}, for {scheduler} job "


def assign(stem: str, job: JobId) -> None:
    """Note in each which job reads it, for `remove_unneeded`."""
    for suffix, owner in ((_VALUES, _VALUES), (_JOB, SUFFIX)):
        if os.path.exists(stem + owner) and not job.scheduler.cluster:
            with contextlib.suppress(OSError), open(stem + suffix, "a") as text:
                text.write(f"{_mark(job.scheduler.name)}{job.number}\n")


def note_reader(stem: str) -> None:
    """Note this job, which no submission knows if it was queued by hand from the saved script."""
    job = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ.get("SLURM_JOB_ID")
    if number := re.match(r"\d+", job or os.environ.get("PBS_JOBID", "")):
        with contextlib.suppress(OSError):
            Path(stem + _READER + number[0]).touch()


def remove_unneeded(folder: str, scheduler: str, but: str) -> None:
    """Remove the values once the scheduler has forgotten their job, and a snapshot once it ends."""
    values, snapshots = (_readers(folder, suffix, scheduler, but) for suffix in (_VALUES, _JOB))
    if not (values or snapshots) or (known := scheduler_named(scheduler).own_jobs()) is None:
        return
    for stem, (jobs, _) in values.items():
        if _is_unknown(stem, jobs, known):
            with contextlib.suppress(OSError):
                os.remove(stem + _VALUES)
    active = [job for job in known if not job.has_ended]
    for stem, (jobs, progress) in snapshots.items():
        may_go_on = progress.status == UNFINISHED or (progress.jobs and not progress.outcome)
        if _is_unknown(stem, jobs, active) and not (may_go_on and os.path.exists(f"{stem}.sh")):
            remove_snapshot(stem + SUFFIX)


def _is_unknown(stem: str, jobs: set[str], listed: list[ListedJob]) -> bool:
    return not any(job.array in jobs or os.path.basename(stem) in job.script for job in listed)


def _readers(
    folder: str, suffix: str, scheduler: str, but: str
) -> dict[str, tuple[set[str], Progress]]:
    """Return the numbers of each submission's jobs, and its progress, by its stem."""
    mark, found = re.compile(rf"^{re.escape(_mark(scheduler))}(\d+)\S*\n\Z", re.MULTILINE), {}
    for file in Path(folder).glob(f"*{suffix}"):
        with contextlib.suppress(OSError, ValueError, EzpzError):
            first, stem = mark.search(file.read_text(errors="replace")), str(file)[: -len(suffix)]
            if first and stem != but and file.stat().st_uid == os.getuid():
                has_record = os.path.exists(f"{stem}.json")
                progress = SubmissionFiles(stem).progress if has_record else Progress()
                by_hand = Path(folder).glob(f"{os.path.basename(stem)}{_READER}*")
                jobs = {first[1], *map(array_of, progress.jobs + progress.waiting)}
                found[stem] = jobs | {each.name.partition("-")[2] for each in by_hand}, progress
    return found
