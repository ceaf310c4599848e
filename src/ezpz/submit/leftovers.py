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
from ezpz.scheduler.commands import SLURM_ENDS, QueuedJob, own_jobs
from ezpz.store.submission import UNFINISHED, read_progress
from ezpz.submit.snapshot import SUFFIX, remove_snapshot

_VALUES, _JOB, _READER = ".env", f"{SUFFIX}/{OWN}/job", f"{SUFFIX}/{OWN}/reader-"


def _mark(scheduler: str) -> str:
    # Clusters may share a file system, and each knows only its own jobs.
    return f"# From {socket.gethostname()}, for {scheduler} job "


def assign(stem: str, job: QueuedJob) -> None:
    """Note in each which job reads it, for `remove_unneeded`."""
    for suffix, owner in ((_VALUES, _VALUES), (_JOB, SUFFIX)):
        if os.path.exists(stem + owner) and not job.cluster:
            with contextlib.suppress(OSError), open(stem + suffix, "a") as text:
                text.write(f"{_mark(job.scheduler)}{job.number}\n")


def note_reader(stem: str) -> None:
    """For a job that was queued by hand from the saved script, whose id no submission knows."""
    job = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ.get("SLURM_JOB_ID")
    if number := re.match(r"\d+", job or os.environ.get("PBS_JOBID", "")):
        with contextlib.suppress(OSError):
            Path(stem + _READER + number[0]).touch()


def remove_unneeded(folder: str, scheduler: str, but: str) -> None:
    """The values stay until the scheduler forgets the job. Without its snapshot, a job is safe."""
    values, snapshots = (_readers(folder, suffix, scheduler, but) for suffix in (_VALUES, _JOB))
    if not (values or snapshots) or (known := own_jobs(scheduler)) is None:
        return
    for stem, jobs in values.items():
        if _is_unknown(stem, jobs, known):
            with contextlib.suppress(OSError):
                os.remove(stem + _VALUES)
    active = re.sub(rf"(?m)^\d+ ({'|'.join(SLURM_ENDS)}) .*$", "", known)
    for stem, jobs in snapshots.items():
        progress = read_progress(stem)
        may_go_on = progress.status == UNFINISHED or (progress.jobs and not progress.outcome)
        if _is_unknown(stem, jobs, active) and not (may_go_on and os.path.exists(f"{stem}.sh")):
            remove_snapshot(stem + SUFFIX)


def _is_unknown(stem: str, jobs: set[str], listing: str) -> bool:
    listed = re.findall(r"^\d+", listing, re.MULTILINE)
    return jobs.isdisjoint(listed) and os.path.basename(stem) not in listing


def _readers(folder: str, suffix: str, scheduler: str, but: str) -> dict[str, set[str]]:
    """The numbers of each submission's jobs, by its stem."""
    mark, numbers = re.compile(rf"^{re.escape(_mark(scheduler))}(\d+)\S*\n\Z", re.MULTILINE), {}
    for file in Path(folder).glob(f"*{suffix}"):
        with contextlib.suppress(OSError, ValueError, EzpzError):
            found, stem = mark.search(file.read_text(errors="replace")), str(file)[: -len(suffix)]
            if found and stem != but and file.stat().st_uid == os.getuid():
                later = [QueuedJob(scheduler, job).number for job in read_progress(stem).all_jobs()]
                by_hand = Path(folder).glob(f"{os.path.basename(stem)}{_READER}*")
                numbers[stem] = {found[1], *later, *(f.name.partition("-")[2] for f in by_hand)}
    return numbers
