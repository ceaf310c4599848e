"""A rank's one-way line to the agent that started it. Without an agent it does nothing."""

import contextlib
import os

VARIABLE = "EZPZ_AGENT_PIPE"


def agent_pipe() -> int | None:
    descriptor, _, inode = os.environ.get(VARIABLE, "").partition(":")
    # A wrapper may have closed the descriptor, and its number may now be another file's.
    with contextlib.suppress(OSError, ValueError):
        if os.fstat(int(descriptor)).st_ino == int(inode):
            return int(descriptor)
    return None


def tell_agent(word: str, seconds: float = 0) -> None:
    """Send `arrived`, `joined`, `stopping`, or `margin` with the seconds that a save needs."""
    pipe = agent_pipe()
    if pipe is not None:
        with contextlib.suppress(OSError):
            os.write(pipe, b'\0{"note":"%s","seconds":%g}\0' % (word.encode(), min(seconds, 1e9)))
