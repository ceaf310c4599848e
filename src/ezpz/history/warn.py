"""Trouble with metrics is told once, and never stops the training."""

import contextlib
import functools
import sys


def tell(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # stderr may be on the full disk too
        print(f"ezpz: History: {message}\n", end="", file=sys.stderr, flush=True)


warn = functools.cache(tell)
