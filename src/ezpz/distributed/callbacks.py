"""Work that other modules must do before `cleanup()` destroys the process groups."""

import contextlib
from collections.abc import Callable

_callbacks: list[Callable[[], object]] = []


def before_cleanup(callback: Callable[[], object]) -> None:
    """Have the next `cleanup()` call this while the groups still exist, the latest first."""
    _callbacks.append(callback)


def run_cleanup_callbacks() -> None:
    with contextlib.ExitStack() as stack:  # runs them all, even if one raises
        for callback in _callbacks:
            stack.callback(callback)
        _callbacks.clear()
