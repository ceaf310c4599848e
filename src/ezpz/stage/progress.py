"""Telling the user how far staging has come."""

import math
import time

from ezpz.common import messages

INTERVAL = 5.0


class StagingProgress:
    def __init__(self) -> None:
        self.began = self._last = time.monotonic()

    def say(self, text: str) -> None:
        self._last = time.monotonic()
        messages.info(f"stage: {text}")

    def now_and_then(self, text: str) -> None:
        if time.monotonic() - self._last > INTERVAL:
            self.say(text)


def show_size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"
