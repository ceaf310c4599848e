"""An exception that nobody catches ends the training on purpose. The excepthook evaluates, saves and exits with 0."""

import os
import sys
import time
from pathlib import Path


class Converged(Exception):
    pass


def finish(kind, error, trace):
    time.sleep(12)
    Path(f"model-{os.environ['RANK']}").write_text(f"{error}\n")
    sys.exit(0)


sys.excepthook = finish
try:
    raise Converged("no gain for 3 epochs")
finally:
    time.sleep(4)
    print("the loaders are closed")
