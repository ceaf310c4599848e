"""MPI_Abort, which launchers answer by killing every agent before it can report.

Under MPICH only the aborting rank says who it was, and Hydra may drop its words. So whoever
finds them on the node, the agent or its guard, also leaves them in the run folder.
"""

import contextlib
import os
import re

SUFFIX = ".abort"
MOST_WORDS = 4096
_OPEN_MPI = r"MPI_ABORT was invoked on rank (\d+)"
# Compiled beforehand: an agent that meets these words has microseconds left.
_MPICH = re.compile(rb"(?m)^Abort\(\d+\) on node (\d+)")


def named_by_launcher(line: str) -> int | None:
    found = re.search(_OPEN_MPI, line)
    return int(found[1]) if found else None


def named_in_output(output: bytes) -> int | None:
    found = b"Abort(" in output and _MPICH.search(output)
    return int(found[1]) if found else None


def keep_words(control_file: str, output: bytes) -> None:
    if named_in_output(output) is not None:
        with contextlib.suppress(OSError):
            file = os.open(control_file + SUFFIX, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.write(file, output[output.index(b"Abort(") :][:MOST_WORDS])
            os.close(file)


def kept_words(control_file: str) -> bytes:
    with contextlib.suppress(OSError), open(control_file + SUFFIX, "rb") as file:
        return file.read(MOST_WORDS)
    return b""
