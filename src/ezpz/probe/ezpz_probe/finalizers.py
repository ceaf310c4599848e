"""Keeps the program's finalizers out of the probe's thread.

The garbage collector runs in whichever thread allocates. So while our thread is awake, the
collector's threshold is out of reach. Switching it off would race with a program that does so too.
"""

from __future__ import annotations

import _thread
import gc
from gc import get_threshold as real_threshold
from gc import set_threshold
from itertools import starmap
from sys import getrefcount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OUT_OF_REACH = 2**30 + 7
_programs = real_threshold()


def get_threshold() -> tuple[int, int, int]:
    """Return the current collection thresholds."""
    found = real_threshold()
    return _programs if found[0] == _OUT_OF_REACH else found


def start_thread(function: Callable[[], object]) -> None:
    """Run `function` in a new thread, which must sleep only in `wait`."""
    global _programs

    def run() -> None:
        try:
            function()
        finally:
            restore_threshold()

    get_threshold.__module__ = "gc"
    gc.get_threshold = get_threshold  # so that the program never sees ours
    _programs = get_threshold()
    set_threshold(_OUT_OF_REACH)
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        restore_threshold()
        raise


def restore_threshold() -> None:
    set_threshold(get_threshold()[0])


def wait(lock: _thread.LockType, seconds: float) -> bool:
    """Wait for the lock, with the program's threshold in force. Return whether it was acquired.

    `zip` makes the calls from C, with no allocation and no bytecode between them. Either could
    start a collection. The spare tuple is freed so that Python reuses it for the thresholds.
    """
    global _programs
    spare = [(seconds, seconds, seconds)]
    calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = [
        (set_threshold, get_threshold()[:1]),
        (lock.acquire, (True, seconds)),
        (spare.clear, ()),
        (real_threshold, ()),
        (set_threshold, (_OUT_OF_REACH,)),
    ]
    steps = zip(*[starmap(function, [args]) for function, args in calls])  # noqa: B905
    _, acquired, _, _programs, _ = next(steps)
    return bool(acquired)


def let_go(borrowed: list[Any]) -> None:
    """Prepare to drop our only references to the program's objects, without finalizing any."""
    # If the program has dropped one meanwhile, a cycle leaves it to the collector.
    if min(map(getrefcount, borrowed), default=3) < 3:
        borrowed.append(borrowed)
