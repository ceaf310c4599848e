"""Rank 0 queues a job that starts its own ranks with srun, and waits for it. One of those ranks fails, as a test should."""

import os
import subprocess
from pathlib import Path

JOB = """#!/bin/bash
srun -n 2 --output 'test-%t' python check.py 2>/dev/null
echo "the tests ended with $?"
"""
CHECK = """import os
task = os.environ["SLURM_PROCID"]
print("task", task, "of", os.environ["SLURM_NTASKS"], flush=True)
raise SystemExit(int(task))
"""

if os.environ["RANK"] == "0":
    Path("check.py").write_text(CHECK)
    sizes = ["-N1", "-n2", "--ntasks-per-node=2"]
    subprocess.run(["sbatch", "-Q", "--wait", *sizes, "-o", "tests"], input=JOB, text=True)
    print(Path("tests").read_text(), end="")
