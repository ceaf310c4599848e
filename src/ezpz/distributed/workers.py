"""What DataLoader workers need, and a scheduler's job may not give them."""

import contextlib
import multiprocessing.util
import os
import resource
import tempfile

# A socket's path holds 103 bytes on macOS, 107 on Linux, and multiprocessing adds 32 of its own.
LONGEST_SOCKET_FOLDER = 70
OPEN_FILES = 65_536


def prepare_for_workers() -> None:
    """Workers hand over each tensor as an open file, through a socket in the temporary folder."""
    if len(os.fsencode(tempfile.gettempdir())) > LONGEST_SOCKET_FOLDER:  # as PBS's TMPDIR is
        usual, tempfile.tempdir = tempfile.tempdir, "/tmp"
        with contextlib.suppress(OSError):
            multiprocessing.util.get_temp_dir()  # made once, and inherited by every child
        tempfile.tempdir = usual
    # Slurm copies the login shell's soft limit, often 1,024, to the job.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
