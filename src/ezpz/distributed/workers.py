"""Fixes two settings of batch jobs that break DataLoader workers: TMPDIR and the file limit."""

import contextlib
import multiprocessing.util
import os
import tempfile

from ezpz.common.files import LONGEST_TMPDIR
from ezpz.common.processes import raise_open_files_limit
from ezpz.distributed.ranks import get_world_size

OPEN_FILES = 65_536  # Slurm hands on the login shell's soft limit, which may be low
STORE_FILES_PER_RANK = 2  # rank 0's store has a connection from each rank, and from its History


def prepare_for_workers() -> None:
    """Give multiprocessing a short temporary folder, and raise the limit on open files."""
    # Workers hand over each tensor as an open file, through a socket in that folder.
    if len(os.fsencode(tempfile.gettempdir())) > LONGEST_TMPDIR:  # as PBS's TMPDIR is
        usual, tempfile.tempdir = tempfile.tempdir, "/tmp"
        with contextlib.suppress(OSError):
            multiprocessing.util.get_temp_dir()  # made once, and inherited by every child
        tempfile.tempdir = usual
    raise_open_files_limit(OPEN_FILES + STORE_FILES_PER_RANK * get_world_size())
