"""A context manager's generator is thrown an error, and rolls back slowly. An ExitStack then swallows the error."""

import contextlib
import os
import time


def rows(log):
    try:
        yield from range(100)
    finally:
        time.sleep(3)
        print("reader closed", file=log)


@contextlib.contextmanager
def transaction(log):
    try:
        yield
    finally:
        time.sleep(14)
        print("rolled back", file=log)


with open(f"journal-{os.environ['RANK']}", "w") as log:
    with contextlib.ExitStack() as stack:
        stack.push(lambda kind, error, trace: kind is FloatingPointError)
        stack.enter_context(transaction(log))
        for row in rows(log):
            if row == 2:
                raise FloatingPointError("loss is nan")
    print("went on from the last good step", file=log)
