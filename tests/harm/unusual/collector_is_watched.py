"""A program times the garbage collector with a callback, and changes its settings from step to step."""

import gc
import os
import threading
import time
from pathlib import Path

threads, surprises = set(), []
gc.callbacks.append(lambda phase, info: threads.add(threading.get_ident()))
gc.collect()
gc.freeze()
for step in range(300):
    is_on, threshold = step % 3 > 0, 1 + step % 5
    gc.set_threshold(threshold)
    (gc.enable if is_on else gc.disable)()
    for _ in range(20):
        time.sleep(0.001)
        if (gc.isenabled(), gc.get_threshold()[0]) != (is_on, threshold):
            surprises.append(step)
gc.callbacks.clear()
print("the collector ran in", len(threads), "thread")
Path(f"surprises-{os.environ['RANK']}").write_text(f"{surprises}\n")
