"""Fixes two settings of batch jobs that break DataLoader workers: TMPDIR and the file limit."""

import contextlib
import multiprocessing.util
import os
import resource
import tempfile

from ezpz.distributed.ranks import get_world_size

# A socket's path holds 103 bytes on macOS, 107 on Linux, and multiprocessing adds 32 of its own.
LONGEST_SOCKET_FOLDER = 70
OPEN_FILES = 65_536
STORE_FILES_PER_RANK = 2  # rank 0's store has a connection from each rank, and from its History


def prepare_for_workers() -> None:
    """Give multiprocessing a temporary folder with a short path, and raise the limit on open files.

    Workers hand over each tensor as an open file, through a socket in that folder.
    """
    if len(os.fsencode(tempfile.gettempdir())) > LONGEST_SOCKET_FOLDER:  # as PBS's TMPDIR is
        usual, tempfile.tempdir = tempfile.tempdir, "/tmp"
        with contextlib.suppress(OSError):
            multiprocessing.util.get_temp_dir()  # made once, and inherited by every child
        tempfile.tempdir = usual
    # Slurm copies the login shell's soft limit, often 1,024, to the job.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES + STORE_FILES_PER_RANK * get_world_size()
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
