"""Pool workers are sent `os._exit`, `sys.exit` and a fatal signal as tasks. Each time, the program makes a new pool."""

import multiprocessing
import os
import resource
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

TASKS = [
    ("spawn", os._exit, 3),
    ("fork", sys.exit, 4),
    ("fork", signal.raise_signal, signal.SIGSEGV),
    ("forkserver", signal.raise_signal, signal.SIGKILL),
    ("spawn", abs, -5),
]

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for method, function, argument in TASKS:
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            future = pool.submit(function, argument)
            error = future.exception()
            print(method, type(error).__name__ if error else future.result(), flush=True)
