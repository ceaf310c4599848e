"""An audit hook lists each file that the process opens and each module that it imports, for the run's provenance."""

import os
import sys
import time
from pathlib import Path

rank, inputs = os.environ["RANK"], set()


def record(event, arguments):
    if event in ("open", "import"):
        inputs.add(f"{event} {arguments[0]}")


sys.addaudithook(record)
for step in range(8):
    Path(f"step-{rank}").write_text(f"{step}\n")
    time.sleep(0.5)
print(*sorted(inputs), sep="\n")
