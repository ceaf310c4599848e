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


def unbuffer_output():
    # type: () -> None
    """Send each print out at once and whole, unless the user has set PYTHONUNBUFFERED to nothing.

    That variable would do the first, but every Python that inherits it drops the rest of a write
    that a signal cuts short. A line buffer would hold unfinished lines back, and raise if a
    signal's handler printed.
    """
    for stream in (sys.__stdout__, sys.__stderr__):
        buffer = getattr(stream, "buffer", None)
        if type(buffer) is io.FileIO:
            vars(buffer)["write"] = _whole_writer(buffer)
        elif type(buffer) is io.BufferedWriter and "PYTHONUNBUFFERED" not in os.environ:
            stream.reconfigure(write_through=True)  # type: ignore[union-attr]
            vars(buffer)["write"] = _whole_writer(buffer.raw)


def _whole_writer(file):
    # type: (io.RawIOBase) -> object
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
    # A subinterpreter runs this again, after the main one has cleaned the variable.
    is_first = os.path.dirname(__file__) in os.environ.get("PYTHONPATH", "")
    probe = __import__("ezpz_probe") if is_first and sys.version_info >= OLDEST_PYTHON else None
    if probe and os.environ.get("EZPZ_REQUEUE"):
        __import__("ezpz_lightning").install()
    try:
        step_aside()
    finally:
        if probe:
            unbuffer_output()
            probe.install()
