"""The one audit hook, by which the probe hears of files and child processes."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_listeners: dict[str, Callable[..., object]] = {}


def listen(event: str, listener: Callable[..., object]) -> None:
    if not _listeners:
        sys.addaudithook(_on_event)
    _listeners[event] = listener


def _on_event(event: str, args: tuple[Any, ...], listeners: Any = _listeners) -> None:
    # This runs for every `id()`, and while Python shuts down and clears our globals.
    if event in listeners:
        try:  # noqa: SIM105  (contextlib may not be loaded)
            listeners[event](*args)
        except Exception:
            pass
