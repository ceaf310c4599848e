"""An uncaught error is followed by a slow exit handler, which saves and then ends with status 0."""

import atexit
import os
import sys
import time
from pathlib import Path


def save_and_forgive():
    time.sleep(15)
    Path(f"rescued-{os.environ['RANK']}").write_text("weights\n")
    os._exit(0)


atexit.register(save_and_forgive)
sys.tracebacklimit = 0
raise ConnectionError("the data server has gone")
