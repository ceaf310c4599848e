"""A program blocks signals and fetches them with sigwait. Any thread that has not blocked them would die of them."""

import os
import signal
import time
from pathlib import Path

SIGNALS = (signal.SIGALRM, signal.SIGUSR1, signal.SIGTERM, signal.SIGRTMIN)

signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
fetched = []
for number in SIGNALS * 3:
    os.kill(os.getpid(), number)
    time.sleep(0.2)
    fetched.append(signal.sigwait(SIGNALS).name)
Path(f"signals-{os.environ['RANK']}").write_text(f"{fetched}\n")
