"""The site's launcher as a child process, and the stream of frames that comes back from it."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Iterator

from ezpz.errors import EzpzError
from ezpz.launch import protocol
from ezpz.launch.protocol import Event, Frame
from ezpz.launch.sweep import Guard, send

LONGEST_LAUNCHER_LINE = 1 << 16
# Time for a launcher to pass SIGTERM on and end, beyond the ranks' own grace.
LAUNCHER_GRACE = 3.0


class LauncherProcess:
    def __init__(self, argv: list[str], env: dict[str, str], stdin: int, grace: float) -> None:
        self._guard = Guard(grace=grace + LAUNCHER_GRACE)
        self._read, write = os.pipe()
        os.set_blocking(self._read, False)
        try:
            # In a session of its own, Ctrl-C does not reach it: srun would kill the ranks outright.
            self._process = subprocess.Popen(
                argv, env=env, stdin=stdin, stdout=write, stderr=write, start_new_session=True
            )
        except OSError as error:
            self._guard.release()
            os.close(self._read)
            raise EzpzError(
                f"cannot start {argv[0]}: {error.strerror}", "run ezpz doctor"
            ) from None
        finally:
            os.close(write)
            os.close(stdin)
        self.pid = self._process.pid
        self._guard.watch(self.pid)
        self.at_end = False
        self._rest = b""
        self._event_parts: dict[int, bytes] = {}

    def fileno(self) -> int:
        return self._read

    def status(self) -> int | None:
        status = self._process.poll()
        return status if status is None or status >= 0 else 128 - status

    def read(self) -> Iterator[Frame | tuple[int, Event] | str]:
        """Output, events with their rank, and the launcher's own lines."""
        try:
            data = os.read(self._read, 1 << 16)
        except BlockingIOError:
            return
        self.at_end = not data
        *lines, self._rest = (self._rest + data).split(b"\n")
        if self._rest and (self.at_end or len(self._rest) > LONGEST_LAUNCHER_LINE):
            lines, self._rest = [*lines, self._rest], b""
        for line in lines:
            frame = protocol.read_frame(line)
            if frame is None:
                yield line.decode(errors="replace")
            elif frame.kind in (protocol.STDOUT, protocol.STDERR):
                yield frame
            else:
                text = self._event_parts.pop(frame.rank, b"") + frame.data
                if frame.kind == protocol.EVENT_PART:
                    self._event_parts[frame.rank] = text
                    continue
                with contextlib.suppress(ValueError):
                    yield frame.rank, json.loads(text)

    def close(self) -> None:
        if self._process.poll() is None:
            send(self.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(LAUNCHER_GRACE)
        send(-self.pid, signal.SIGKILL)
        self._process.wait()
        self._guard.release()
        os.close(self._read)
