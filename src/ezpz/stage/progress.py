"""Telling the user how far staging has come."""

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
