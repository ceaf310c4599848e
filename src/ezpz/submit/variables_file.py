"""The file with the values of -x, which may be secret: kept for as long as its job may run.

The job cannot remove it, since a requeued job and each task of an array read it again.
"""

import contextlib
import os
import re
import socket
from pathlib import Path

from ezpz.submit.record import read_progress
from ezpz.submit.scheduler import QueuedJob, own_jobs


def _mark(scheduler: str) -> str:
    # Clusters may share a file system, and each knows only its own jobs.
    return f"# From {socket.gethostname()}, for {scheduler} job "


def assign(file: Path, job: QueuedJob) -> None:
    """Note in the file which job reads it, for `remove_unneeded`."""
    if not job.cluster:
        with contextlib.suppress(OSError), file.open("a") as text:
            text.write(f"{_mark(job.scheduler)}{job.number}\n")


def remove_unneeded(folder: str, scheduler: str) -> None:
    """Remove the files of jobs that the scheduler has forgotten, and so cannot run again."""
    mark, numbers = re.compile(rf"^{re.escape(_mark(scheduler))}(\d+)\S*\n\Z", re.MULTILINE), {}
    for file in Path(folder).glob("*.env"):
        with contextlib.suppress(OSError, ValueError):
            found = mark.search(file.read_text(errors="replace"))
            if found and file.stat().st_uid == os.getuid():
                later = read_progress(str(file.with_suffix(""))).all_jobs()
                numbers[file] = {found[1], *(QueuedJob(scheduler, job).number for job in later)}
    if not numbers or (listing := own_jobs(scheduler)) is None:
        return
    known = set(re.findall(r"^\d+", listing, re.MULTILINE))
    for file, readers in numbers.items():
        if known.isdisjoint(readers) and file.stem not in listing:
            with contextlib.suppress(OSError):
                file.unlink()
