"""cProfile counts every call of a main function that prints, forks and ends in `sys.exit`."""

import contextlib
import cProfile
import os
import pstats
import sys
import time


def step(number):
    time.sleep(0.1)
    print("step", number, flush=True)


def main():
    for number in range(20):
        step(number)
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    sys.exit(0)


profile = cProfile.Profile()
with contextlib.suppress(SystemExit):
    profile.runcall(main)
calls = sorted((name, row[0]) for (_, _, name), row in pstats.Stats(profile).stats.items())
with open(f"calls-{os.environ['RANK']}", "w") as file:
    print(*calls, sep="\n", file=file)
