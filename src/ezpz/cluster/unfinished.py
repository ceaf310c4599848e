"""How a launch or a rank tells `ezpz submit --until-done` that the run needs another job."""

import contextlib
import os

from ezpz.common.files import write_atomically

# The jobs of such a run have the path of the submission's files here, less their suffix.
VARIABLE = "EZPZ_UNTIL_DONE"
STOPPED, WARNED, LOST = "stopped for time", "ended after a warning signal", "lost a node"


def mark_path(stem: str) -> str:
    return f"{stem}.unfinished"


def mark(why: str) -> None:
    """Outside such a run, this does nothing."""
    if stem := os.environ.get(VARIABLE):
        with contextlib.suppress(OSError):
            write_atomically(mark_path(stem), why)
