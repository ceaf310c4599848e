"""A coverage tool traces each line in all threads, reads the local variables, and reports at exit."""

import atexit
import collections
import os
import sys
import threading
import time

lines, files = collections.Counter(), set()


def trace(frame, event, argument):
    files.add(os.path.basename(frame.f_code.co_filename))
    if frame.f_code is train.__code__:
        lines[frame.f_lineno, " ".join(sorted(frame.f_locals))] += 1
        return trace


def train():
    history = []
    for step in range(40):
        history.append(bytearray(step << 14))
        time.sleep(0.1)
    print(sum(map(len, history)))


def report():
    sys.settrace(None)
    with open(f"coverage-{os.environ['RANK']}", "w") as file:
        print(sorted(files), *sorted(lines.items()), sep="\n", file=file)


atexit.register(report)
threading.settrace(trace)
sys.settrace(trace)
train()
sys.exit(0)
