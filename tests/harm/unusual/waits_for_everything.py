"""A program reaps children until it has none, and joins threads until it is alone. Some of the children fail."""

import contextlib
import os
import sys
import threading
import time

for trial in range(3):
    if not os.fork():
        time.sleep(trial / 2)
        if trial == 1:
            raise ValueError("this trial diverged")
        sys.exit(trial * 3)
statuses = []
with contextlib.suppress(ChildProcessError):
    while True:
        statuses.append(os.waitstatus_to_exitcode(os.wait()[1]))

for delay in (1, 2):
    threading.Timer(delay, print, [f"flushed after {delay} s"]).start()
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join()
print(f"\nstatuses {sorted(statuses)}, threads {threading.active_count()}")
