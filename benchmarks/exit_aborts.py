"""Does the probe make a gloo program with no clean-up abort more often as Python shuts down?

Usage: python benchmarks/exit_aborts.py [ROUNDS]

The ranks are fresh interpreters. Forked ones cost less, but were never seen to abort.
"""

import os
import shlex
import subprocess
import sys
import tempfile

PROGRAM = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
"""
RANK = shlex.join([sys.executable, "-c", PROGRAM])
LAUNCH = f"ezpz launch --quiet --launcher local -n 2 {RANK}"
CONTENDERS = {
    "ezpz": LAUNCH,
    "ezpz with EZPZ_NO_PROBE=1": f"EZPZ_NO_PROBE=1 {LAUNCH}",
    "no ezpz": "export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29517;"
    f" RANK=0 {RANK} & RANK=1 {RANK}; second=$?; wait $! && exit $second",
}


def aborts(command: str, folder: str) -> bool:
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=300
    )
    aborted = "terminate called without an active exception" in done.stderr
    assert aborted == bool(done.returncode), f"{command}\n{done.stderr}"
    return aborted


def main(rounds: int) -> None:
    counts = dict.fromkeys(CONTENDERS, 0)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            for name, command in CONTENDERS.items():
                counts[name] += aborts(command, folder)
    for name, count in counts.items():
        print(f"{name}: a rank aborted in {count} of {rounds} launches")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
