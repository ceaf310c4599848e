"""Telling the user how far staging has come."""

import math
import sys
import time

INTERVAL = 5.0


class Progress:
    def __init__(self) -> None:
        self.began = self._last = time.monotonic()

    def say(self, text: str, topic: str = "stage") -> None:
        self._last = time.monotonic()
        print(f"ezpz: {topic}: {text}", file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.say(text, "warning")

    def now_and_then(self, text: str) -> None:
        if time.monotonic() - self._last > INTERVAL:
            self.say(text)


def show_size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"


def count_nodes(hosts: list[str]) -> str:
    return f"{len(hosts):,} node{'s' * (len(hosts) != 1)}"
