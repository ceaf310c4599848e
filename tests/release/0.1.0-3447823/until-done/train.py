"""Works for one job, and leaves at the wall-time warning, which it asks Slurm for."""

import os
import signal
import subprocess
import sys
import threading

with open("outputs/checkpoint", "a+") as file:
    file.write("x")
    file.seek(0)
    part = len(file.read())
print(f"{os.environ['GREETING']} from part {part}")
if part < int(sys.argv[1]):
    warned = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: warned.set())
    subprocess.run(["scancel", "--batch", "--signal=USR1", os.environ["SLURM_JOB_ID"]])
    warned.wait(60)
