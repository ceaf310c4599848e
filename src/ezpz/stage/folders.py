"""Folders that only their user can write, inside folders that anybody can."""

import contextlib
import errno
import os
import shutil
import stat
import time

# What a killed run left is removed after this many seconds.
LEFTOVER_AGE = 3600


def make_private(folder: str) -> str:
    """Make the folder if needed, and fail unless only this user can write to it."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    facts = os.lstat(folder)
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.geteuid() or facts.st_mode & 0o022:
        raise OSError(errno.EPERM, "not a folder that only you can write", folder)
    return folder


def discard(folder: str) -> None:
    """Remove a folder. It is renamed first, so that nobody finds half of it under its name."""
    renamed = os.path.join(os.path.dirname(folder), f"incoming-{os.urandom(8).hex()}")
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder, renamed)
        shutil.rmtree(renamed, ignore_errors=True)


def remove_leftovers(folder: str) -> None:
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        with contextlib.suppress(FileNotFoundError):
            if name.startswith("incoming-") and time.time() - os.stat(path).st_mtime > LEFTOVER_AGE:
                discard(path)
