"""A program that sorts the logs of failed jobs prints their worst lines, and then is silent for a while."""

import os
import sys
import time
from pathlib import Path

OLD_LOG = """\
Traceback (most recent call last):
  File "train.py", line 9, in <module>
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB
[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)
Fatal Python error: Segmentation fault
srun: error: Node failure on node002
srun: error: node002: task 1: Killed
slurmstepd: error: *** STEP 1.0 ON node001 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***
ezpz: first failure: rank 1 on node002: ValueError: loss is nan
"""

for stream in (sys.stdout, sys.stderr):
    stream.buffer.write(OLD_LOG.encode() + b"a damaged line: \xff\xfe\x00\n")
    stream.flush()
time.sleep(14)
Path(f"sorted-{os.environ['RANK']}").write_text("1 log\n")
