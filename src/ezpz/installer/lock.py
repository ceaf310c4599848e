"""A lock that needs no flock, which Lustre and many home mounts lack.

The lock is a folder with one file, named after its holder. Renaming a folder onto another succeeds
only if that one is empty, so taking the lock is atomic; and a dead holder is removed by its own
name, so two waiters cannot both break the lock and then remove each other.
"""

import contextlib
import errno
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from ezpz.common import messages

HEARTBEAT = 2.0
STALE_AFTER = 90.0  # measured on the waiter's clock, as nodes' clocks differ


@contextlib.contextmanager
def locked(venv: Path) -> Iterator[None]:
    venv.parent.mkdir(parents=True, exist_ok=True)
    # Beside the venv, which may be moved aside; inside it if that is all the user can write to.
    inside = venv.is_dir() and not os.access(venv.parent, os.W_OK)
    lock = (venv if inside else venv.parent) / f"{venv.name}.ezpz-lock"
    holder = lock / f"{_host()} {os.getpid()} {os.urandom(16).hex()}"
    done = threading.Event()
    heart = threading.Thread(target=_beat, args=(holder, done), daemon=True)
    try:
        _wait_for(holder, venv)
        heart.start()
        yield
    finally:
        done.set()
        holder.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            lock.rmdir()


def _host() -> str:
    """Name this host and its PID namespace: containers share a host's name, but not its ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else 0}"


def _beat(holder: Path, done: threading.Event) -> None:
    while not done.wait(HEARTBEAT):
        with contextlib.suppress(OSError):
            os.utime(holder)


def _take(holder: Path) -> bool:
    draft = holder.parent.with_name(f"{holder.parent.name}.{os.urandom(16).hex()}")
    draft.mkdir()
    try:
        (draft / holder.name).touch()
        draft.rename(holder.parent)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return True


def _wait_for(holder: Path, venv: Path) -> None:
    last_beat, since, pause = None, time.monotonic(), 0.05
    while not _take(holder):
        with contextlib.suppress(FileNotFoundError):
            for other in holder.parent.iterdir():
                with other.open() as file:  # opening gets past NFS's cache of attributes
                    beat = (other.name, os.fstat(file.fileno()).st_mtime_ns)
                if last_beat is None:
                    messages.summary("wait", f"{other.name.split()[0]} is setting up {venv}")
                if beat != last_beat:
                    last_beat, since = beat, time.monotonic()
                if _has_ended(other.name) or time.monotonic() - since > STALE_AFTER:
                    other.unlink()
        time.sleep(pause)
        pause = min(pause * 1.5, HEARTBEAT)


def _has_ended(name: str) -> bool:
    host, _, pid = name.rpartition(" ")[0].rpartition(" ")
    if host != _host():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return error.errno == errno.ESRCH
    return False
