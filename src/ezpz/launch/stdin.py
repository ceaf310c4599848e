"""Bringing the launch's input to one rank."""

import contextlib
import os
import stat

from ezpz.launch.control import Control

# Input for a rank other than 0 passes through a file, and is meant for a debugger.
MOST_REDIRECTED = 1 << 16


def has_input() -> bool:
    try:
        return not stat.S_ISCHR(os.fstat(0).st_mode) or os.isatty(0)
    except OSError:
        return False


class Input:
    """A launcher reads a file or a pipe itself. A terminal it cannot, from its own session."""

    def __init__(self, rank: int, control: Control) -> None:
        self.control = control if rank else None
        self.open = has_input() and (bool(rank) or os.isatty(0))
        self.overflowed = False
        self._sent = 0
        self._pipe: int | None = None
        if self.open and not rank:
            self.for_launcher, self._pipe = os.pipe()
            os.set_blocking(self._pipe, False)
        elif has_input() and not rank:
            self.for_launcher = os.dup(0)
        else:
            self.for_launcher = os.open(os.devnull, os.O_RDONLY)
        if self.control and not self.open:
            self.control.post("input", text="")

    def is_ours_to_read(self) -> bool:
        with contextlib.suppress(OSError):
            return self.open and os.tcgetpgrp(0) == os.getpgrp()  # not from the background
        return self.open

    def pump(self) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = os.read(0, 4096)
        self._sent += len(data)
        if self.control:
            self.overflowed = self._sent > MOST_REDIRECTED
            self.control.post("input", text=data.decode("latin-1"))
        elif self._pipe is not None:
            with contextlib.suppress(OSError):
                os.write(self._pipe, data)
        if not data or self.overflowed:
            self.close()

    def close(self) -> None:
        self.open = False
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
