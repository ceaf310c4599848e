"""Starts the probe. Any Python that a rank's command starts runs this, even Python 2."""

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


if __name__ == "sitecustomize":
    probe = __import__("ezpz_probe") if sys.version_info >= OLDEST_PYTHON else None
    try:
        step_aside()
    finally:
        if probe:
            probe.install()
