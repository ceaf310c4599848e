"""Telling the user how far staging has come."""

import time
from collections.abc import Callable
from typing import Any

from ezpz.common import messages

INTERVAL = 5.0


def say(text: str) -> None:
    messages.info(f"stage: {text}")


def now_and_then(report: Callable[..., None], seconds: float = INTERVAL) -> Callable[..., None]:
    """Return a function that passes a call on to `report` once in `seconds`, and drops the rest."""
    last = time.monotonic()

    def if_due(*args: Any) -> None:
        nonlocal last
        if time.monotonic() - last > seconds:
            last = time.monotonic()
            report(*args)

    return if_due
