"""Bringing the launch's input to the launcher, or to the rank of --stdin-rank."""

import contextlib
import os
import select
import stat
from collections.abc import Callable

from ezpz.cluster.launchers import FEED_EVERY_RANK
from ezpz.errors import EzpzError
from ezpz.protocol import messages

# Input for a rank other than 0 goes to every agent, and is meant for a debugger.
MOST_REDIRECTED = 1 << 16


def has_input() -> bool:
    try:
        return not stat.S_ISCHR(os.fstat(0).st_mode) or os.isatty(0)
    except OSError:
        return False


def goes_to_all(launcher: str, rank: int) -> bool:
    """Tell whether every rank gets the input, as it would under the bare launcher."""
    return launcher in FEED_EVERY_RANK and not rank and has_input() and not os.isatty(0)


class InputRelay:
    """Relays a terminal, which the launcher lacks. A file or a pipe it reads itself."""

    def __init__(self, rank: int, broadcast: Callable[[messages.Input], None]) -> None:
        self._broadcast = broadcast if rank else None
        self.open = has_input() and (bool(rank) or os.isatty(0))
        self._sent = 0
        self._pipe: int | None = None
        if self.open and not rank:
            self.for_launcher, self._pipe = os.pipe()
            os.set_blocking(self._pipe, False)
        elif has_input() and not rank:
            self.for_launcher = os.dup(0)
        else:
            self.for_launcher = os.open(os.devnull, os.O_RDONLY)
        if self._broadcast and not self.open:
            self._broadcast(messages.Input(""))

    def is_ready(self) -> bool:
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(0) != os.getpgrp():  # a read from the background would stop us
                return False
        return self.open and bool(select.select([0], [], [], 0)[0])  # macOS cannot poll a terminal

    def pump(self) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = os.read(0, 4096)
        self._sent += len(data)
        if self._broadcast:
            if self._sent > MOST_REDIRECTED:  # the rank would take a part for the whole
                raise EzpzError(
                    f"--stdin-rank takes {MOST_REDIRECTED:,} bytes of input, and there is more",
                    "give the input to rank 0, or have the program read it from a file",
                )
            self._broadcast(messages.Input(data.decode("latin-1")))
        elif self._pipe is not None:
            with contextlib.suppress(OSError):
                os.write(self._pipe, data)
        if not data:
            self.close()

    def close(self) -> None:
        self.open = False
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
