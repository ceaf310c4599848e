"""With the collector off, a program never closes its files, and counts on each being flushed as its function ends."""

import contextlib
import gc
import os
import time
from pathlib import Path

path = Path(f"state-{os.environ['RANK']}")


def save(step):
    file = path.open("w")
    file.write(str(step))
    try:
        if step % 2:
            raise TimeoutError("the copy to the archive is skipped")
    finally:
        time.sleep(0.003)


gc.disable()
unflushed = 0
for step in range(2000):
    with contextlib.suppress(TimeoutError):
        save(step)
    unflushed += path.read_text() != str(step)
print(unflushed, "saves were not flushed")
