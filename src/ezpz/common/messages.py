"""ezpz's own messages, and the log level. shell/lib/core/log.sh is the shell's twin."""

import contextlib
import os
import sys
from collections.abc import Callable

from ezpz.common.secrets import redact
from ezpz.common.text import without_escapes

INFO = 20
LEVEL_VARIABLES = ("EZPZ_LOG_LEVEL", "LOG_LEVEL")  # the first that is set counts
# The numbers of `logging`, by the first two letters of DEBUG, INFO, WARN, ERROR, CRITICAL, FATAL.
_LEVELS = {"DE": 10, "IN": INFO, "WA": 30, "ER": 40, "CR": 50, "FA": 50}


def parse_level(text: str) -> int | None:
    """Return the log level with this name or number, or None if there is none."""
    text = text.strip().upper()
    return int(text) if text.isdecimal() else _LEVELS.get(text[:2])


def log_level() -> int:
    """Return the level that the environment asks for. A value that is no level counts as INFO."""
    level = parse_level(next(filter(None, map(os.environ.get, LEVEL_VARIABLES)), ""))
    return INFO if level is None else level


def write_to_stderr(line: str) -> None:
    """Write the line and its newline at once, so that the lines of several ranks do not mix."""
    with contextlib.suppress(OSError, ValueError):  # stderr may be closed, or on a full disk
        print(f"{line}\n", end="", file=sys.stderr, flush=True)


def show(*lines: str) -> None:
    """Print a command's result for people. It may quote a file, a name or another program."""
    print(without_escapes("\n".join(lines)), flush=True)


class Printer:
    """Prints `ezpz: ...` messages without their secrets. `write` gets each, with no newline."""

    def __init__(self, write: Callable[[str], None] = write_to_stderr) -> None:
        self._write = write
        self._warned: set[str] = set()

    def say(self, text: str) -> None:
        """Print a message at every log level."""
        self._write(f"ezpz: {without_escapes(redact(text))}")

    def info(self, text: str) -> None:
        """Print progress or a summary, unless the log level is above INFO."""
        if log_level() <= INFO:
            self.say(text)

    def summary(self, topic: str, text: str) -> None:
        """Print information in the two columns of the shell library's summary."""
        self.info(f"{topic:8} {text}")

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

    def error(self, cause: str, fix: str = "") -> None:
        self.say(f"{cause}\n  fix: {fix}" if fix else cause)


_stderr = Printer()
say, info, summary = _stderr.say, _stderr.info, _stderr.summary
warn, warn_once, error = _stderr.warn, _stderr.warn_once, _stderr.error
