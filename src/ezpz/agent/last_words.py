"""The end of a rank's stderr, which may say why it failed."""

import time

from ezpz.agent.link import NEVER
from ezpz.diagnosis import failure

KEPT = 1 << 16
# A wait or a traceback that is no older than this, as a rank exits, may be why it exits.
JUST_BEFORE = 2.0


class LastWords:
    def __init__(self) -> None:
        self.written_at = -NEVER  # unless the program has gone on to print on stdout
        self._data = self._crash = b""
        self._traceback_at = NEVER
        self._thread_error = ""

    def add(self, data: bytes, is_stderr: bool, is_probed: bool) -> None:
        """Take output. With `is_probed`, a Python runs that would report a fatal error."""
        now = time.monotonic()
        if is_probed and now > self._traceback_at + JUST_BEFORE and b"atchdog" not in self._data:
            self._thread_error = self.thread_error()
            self._data, self._traceback_at = b"", NEVER  # it has survived that error
        self.written_at = now if is_stderr else -NEVER
        if is_stderr:
            self._data = (self._data + data[-KEPT:])[-KEPT:]
            self._traceback_at = now if b"Traceback (most" in data else self._traceback_at
        # Behind `2>&1`, faulthandler's text comes on stdout. It comes in many pieces.
        if len(self._crash) < KEPT and (self._crash or b"Fatal Python error" in data):
            self._crash += data

    def on_python_started(self) -> None:
        self._crash, self._thread_error = b"", ""

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")

    def crash(self) -> str:
        """Return the output from faulthandler's first words on, if it has spoken."""
        return self._crash.decode(errors="replace")

    def thread_error(self) -> str:
        return failure.thread_error(self.text) or self._thread_error
