"""The agent's line to the supervisor: the launcher's stderr."""

import fcntl
import json
import os
import select
import termios
import time

from ezpz.launch import protocol

# Open MPI forwards its ranks' stderr in reads of this size, with other ranks' reads in between.
LAUNCHER_READ = 4096


class Channel:
    def __init__(self, launcher: str) -> None:
        self.launcher = launcher
        self.broken = False

    def output(self, rank: int, kind: bytes, data: bytes) -> None:
        batch = b""
        for frame in protocol.frames(rank, kind, data):
            if len(batch) + len(frame) > LAUNCHER_READ:
                self._write(batch)
                batch = b""
            batch += frame
        self._write(batch)

    def event(self, rank: int, name: str, /, **fields: object) -> None:
        self.output(rank, protocol.EVENT, json.dumps({"event": name, **fields}).encode())

    def _write(self, batch: bytes) -> None:
        if self.launcher not in ("srun", "local"):
            self._wait_for_room(len(batch))
        while batch and not self.broken:
            try:
                batch = batch[os.write(2, batch) :]
            except BlockingIOError:
                select.select([], [2], [])
            except OSError:
                self.broken = True

    def _wait_for_room(self, size: int) -> None:
        """Keep no more in the pipe than one read takes, so that no read ends inside a frame."""
        hangup = select.poll()
        hangup.register(2, select.POLLERR)
        pause = 0.00005
        while _unread() + size > LAUNCHER_READ and not hangup.poll(0):
            time.sleep(pause)
            pause = min(pause * 2, 0.05)


def _unread() -> int:
    try:
        return memoryview(fcntl.ioctl(2, termios.FIONREAD, bytes(4))).cast("i")[0]
    except OSError:
        return 0
