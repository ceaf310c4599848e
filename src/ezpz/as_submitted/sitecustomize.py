"""Starts ezpz_snapshot. Any Python of a submitted job runs this, even Python 2."""

import os
import sys

OLDEST_PYTHON = (3, 8)

if __name__ == "sitecustomize":
    folder = os.path.dirname(__file__)
    # A job that this one submits may inherit PYTHONPATH, and has a snapshot of its own.
    is_ours = os.path.dirname(folder) == os.environ.get("EZPZ_SNAPSHOT")
    try:
        if is_ours and sys.version_info >= OLDEST_PYTHON:
            snapshot = __import__("ezpz_snapshot")
            if not snapshot.files.is_inherited():
                snapshot.serve_children(snapshot.install(os.path.dirname(folder)))
    finally:
        # Leave the search path as the user set it, and run the sitecustomize that this one hid.
        sys.path[:] = [entry for entry in sys.path if entry != folder]
        this = sys.modules.pop(__name__)
        try:
            __import__(__name__)
        except ImportError as error:
            if __name__ not in str(error):
                raise
        finally:
            sys.modules.setdefault(__name__, this)
