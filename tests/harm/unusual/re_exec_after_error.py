"""A program answers an error by executing itself again, twice: from `except`, and from its excepthook."""

import os
import sys
import time
from pathlib import Path

stage = int(sys.argv[1]) if sys.argv[1:] else 0


def restart(*_):
    print("restarting from stage", stage, flush=True)
    os.execv(sys.executable, [sys.executable, __file__, str(stage + 1)])


if stage == 0:
    try:
        raise ImportError("the library path is not set")
    except ImportError:
        restart()
elif stage == 1:
    sys.excepthook = restart
    raise MemoryError("the heap is fragmented")
time.sleep(15)
Path(f"stage-{os.environ['RANK']}").write_text(f"{stage}\n")
