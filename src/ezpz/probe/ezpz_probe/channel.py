"""The probe's end of the socket to its agent. Notes are JSON objects between NULs."""

from __future__ import annotations

import _thread
import os
from os import fstat, getpid, read, write
from time import monotonic, sleep

VARIABLE = "EZPZ_AGENT_PIPE"
# The agent's requests, each one byte.
SNAPSHOT, FINAL_SNAPSHOT = b"s", b"f"
SEND_TIMEOUT = 5.0  # for an agent that does not read


class Channel:
    def __init__(self, descriptor: int, inode: int) -> None:
        self.descriptor = descriptor
        self.inode = inode
        self._pid = getpid()
        self._lock = _thread.allocate_lock()
        self._broken = False

    @classmethod
    def from_environment(cls) -> Channel | None:
        descriptor, _, inode = os.environ.get(VARIABLE, "").partition(":")
        if not (descriptor.isdecimal() and inode.isdecimal()):
            return None
        channel = cls(int(descriptor), int(inode))
        return channel if channel.is_ours() else None

    def is_own_process(self) -> bool:
        return getpid() == self._pid

    def is_ours(self) -> bool:
        """Tell whether the descriptor is still our socket. A program may close and reuse it."""
        try:
            same_file = fstat(self.descriptor).st_ino == self.inode
        except OSError:
            return False
        return same_file and self.is_own_process() and not self._broken

    def requests(self) -> bytes:
        try:
            return read(self.descriptor, 256) if self.is_ours() else b""
        except OSError:
            return b""

    def for_child(self) -> Channel:
        return Channel(self.descriptor, self.inode)

    def send(self, note: str, **fields: object) -> None:
        self._write({"note": note, **fields}, may_drop=False)

    def offer(self, note: str, **fields: object) -> None:
        """Send a note, or drop it if the agent has no room for it."""
        self._write({"note": note, **fields}, may_drop=True)

    def _write(self, fields: dict[str, object], may_drop: bool) -> None:
        if not self.is_own_process():  # a forked child's copy of the lock may be held
            return
        data = f"\0{_as_json(fields)}\0".encode(errors="replace")
        deadline = monotonic() + SEND_TIMEOUT
        with self._lock:
            while data and self.is_ours():
                try:
                    data = data[write(self.descriptor, data) :]
                    may_drop = False
                except BlockingIOError:
                    if may_drop:
                        return
                    self._broken = monotonic() > deadline
                    sleep(0.01)
                except OSError:
                    self._broken = True


def _as_json(value: object) -> str:
    """Encode by hand, as importing json costs a rank 10 ms. Control characters stay raw."""
    if isinstance(value, str):
        escaped = value.replace("\0", "").replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"'
    if isinstance(value, dict):
        pairs = (f"{_as_json(key)}:{_as_json(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_as_json, value)) + "]"
    return "null" if value is None else repr(value).lower()
