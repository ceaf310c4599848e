"""Which agents have gone silent."""

from collections.abc import Container

from ezpz.launch.protocol import Event

MISSED_HEARTBEATS = 3


class Heartbeats:
    """An agent is known by its first rank. While it preloads it cannot speak, and is not missed."""

    def __init__(self, interval: float, preloading: bool) -> None:
        self.preloading = preloading
        self.interval = interval
        self.heard: dict[int, float] = {}
        self._sizes: dict[int, int] = {}

    def add(self, rank: int, event: Event, now: float) -> None:
        if event["event"] == "started":
            self._sizes[rank] = event["ranks"]
        if rank in self._sizes and (event["event"] == "alive" or not self.preloading):
            self.heard[rank] = now

    def silent_ranks(self, now: float, patience: float, ended: Container[int]) -> set[int]:
        since = now - max(patience, MISSED_HEARTBEATS * self.interval)
        return {
            rank
            for first, heard in self.heard.items()
            if heard < since
            for rank in range(first, first + self._sizes[first])
            if rank not in ended
        }
