"""Starts the probe. Any Python that a rank's command starts runs this, even Python 2."""

import io
import os
import sys

OLDEST_PYTHON = (3, 8)


def step_aside():
    # type: () -> None
    """Leave the search path as the user set it, and run the sitecustomize that this one hid."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    entries = os.environ.pop("PYTHONPATH", folder).split(os.pathsep)
    if entries != [folder]:
        os.environ["PYTHONPATH"] = os.pathsep.join(entry for entry in entries if entry != folder)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if __name__ not in str(error):
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def finish_short_writes():
    # type: () -> None
    """A signal can cut a write to a full pipe short, and an unbuffered Python drops the rest.

    A line buffer would hold unfinished lines back, and raise if a signal's handler printed.
    """
    for stream in (sys.__stdout__, sys.__stderr__):
        file = getattr(stream, "buffer", None)
        if type(file) is io.FileIO:
            vars(file)["write"] = _whole_writer(file)


def _whole_writer(file):
    # type: (io.FileIO) -> object
    write_some = file.write

    def write(data):
        # type: (bytes) -> int | None
        done = write_some(data)  # None if the program has made a full pipe non-blocking
        if done is None or (type(data) is bytes and done == len(data)):
            return done
        whole = memoryview(data).tobytes()
        while done < len(whole):
            more = write_some(memoryview(whole)[done:])
            if not more:
                break
            done += more
        return done

    return write


if __name__ == "sitecustomize":
    probe = __import__("ezpz_probe") if sys.version_info >= OLDEST_PYTHON else None
    try:
        step_aside()
    finally:
        if probe:
            finish_short_writes()
            probe.install()
