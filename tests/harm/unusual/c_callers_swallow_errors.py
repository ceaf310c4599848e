"""Errors pass slow `finally` blocks on their way to callers in C that drop them: hasattr, qsort and a finalizer."""

import ctypes
import os
import sys
import time
from pathlib import Path


def fail_slowly(error):
    try:
        raise error
    finally:
        time.sleep(6)


class RemoteConfig:
    def __getattr__(self, name):
        fail_slowly(AttributeError(name))

    def __del__(self):
        fail_slowly(ConnectionError("already closed"))


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(left, right):
    fail_slowly(ValueError("cannot compare"))


sys.unraisablehook = lambda ignored: print("ignored", repr(ignored.exc_value))
config = RemoteConfig()
print("has a warm-up:", hasattr(config, "warm_up"))
ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, ctypes.sizeof(ctypes.c_int), compare)
del config
Path(f"done-{os.environ['RANK']}").write_text("finished\n")
