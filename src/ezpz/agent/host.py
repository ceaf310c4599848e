"""A look at the node when a rank fails: full disks, and the kernel's out-of-memory kills."""

import _thread
import contextlib
import errno
import os
import re
import signal

from ezpz.common.processes import read_kernel_file
from ezpz.diagnosis.failure import MEMORY_HINT
from ezpz.protocol.messages import Failed

TIMEOUT = 0.5  # for a file system that may be the very thing that hangs
FULL_BYTES = 1 << 20
_ABOUT_WRITING = r"(?i)writ|unexpected pos|space|quota|shared memory|SIGBUS|bus error"


class Host:
    def __init__(self) -> None:
        self._kills_at_start = _out_of_memory_kills()
        self._looking = _thread.allocate_lock()

    def explain(self, failed: Failed) -> Failed:
        """Add what the node shows to the failure's details."""
        details = list(failed.details)
        kills = _out_of_memory_kills()
        if failed.status == 128 + signal.SIGKILL and None not in (kills, self._kills_at_start):
            if kills == self._kills_at_start:
                details = [line for line in details if line[1] != MEMORY_HINT]
                details.append(("host", "the kernel has killed nothing here for lack of memory"))
            else:
                details.append(("host", "the kernel has killed a process here for lack of memory"))
        if re.search(_ABOUT_WRITING, " ".join([failed.cause, *(text for _, text in details)])):
            details += [("host", text) for text in self._full_disks()]
        return failed._replace(details=tuple(details))

    def _full_disks(self) -> list[str]:
        """Look for full disks in a thread, so that the agent waits only a moment."""
        found: list[str] = []

        def look() -> None:
            try:
                found.extend(_find_full_disks())
            finally:
                self._looking.release()

        if self._looking.acquire(blocking=False):
            _thread.start_new_thread(look, ())
            if self._looking.acquire(timeout=TIMEOUT):
                self._looking.release()
        return list(found)


def addresses() -> tuple[str, ...]:
    """Return this node's IPv4 addresses, by which a verdict names the peer of a network error."""
    found = re.findall(r"\|-- ([\d.]+)\n +/32 host LOCAL", read_kernel_file("/proc/net/fib_trie"))
    return tuple(address for address in dict.fromkeys(found) if not address.startswith("127."))


def _find_full_disks() -> list[str]:
    found: dict[int, str] = {}
    for folder in (".", os.environ.get("TMPDIR", "/tmp"), "/dev/shm"):
        with contextlib.suppress(OSError):
            disk, device, name = os.statvfs(folder), os.stat(folder).st_dev, os.path.abspath(folder)
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < FULL_BYTES:
                found.setdefault(device, f"the disk of {name} is full")
            elif disk.f_files and not disk.f_favail:
                found.setdefault(device, f"the disk of {name} has room for no more files")
            elif folder == "." and _is_over_quota(folder):
                found.setdefault(device, f"your quota in {name} is used up")
    return list(found.values())


def _is_over_quota(folder: str) -> bool:
    """Try a write, since each kind of file system has its own tool for quotas."""
    path = os.path.join(folder, f".ezpz-{os.urandom(8).hex()}")
    try:
        with open(path, "xb", buffering=0) as file:
            os.remove(path)
            file.write(bytes(4096))
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno == errno.EDQUOT
    return False


def _out_of_memory_kills() -> int | None:
    found = re.search(r"(?m)^oom_kill (\d+)", read_kernel_file("/proc/vmstat"))
    return int(found[1]) if found else None
