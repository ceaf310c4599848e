"""Which agents have gone silent."""

from collections import OrderedDict
from collections.abc import Container

from ezpz.launch.protocol import Event

MISSED_HEARTBEATS = 3


class Heartbeats:
    """An agent is known by its first rank."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self._ranks: dict[int, range] = {}
        # The longest silent first, so that a look at a healthy job ends after one agent.
        self._heard: OrderedDict[int, float] = OrderedDict()

    def add(self, rank: int, event: Event, now: float) -> None:
        if event["event"] == "started":
            self._ranks[rank] = range(rank, rank + event["ranks"])
        if rank in self._ranks:
            self._heard[rank] = now
            self._heard.move_to_end(rank)

    def silent_ranks(self, now: float, patience: float, ended: Container[int]) -> set[int]:
        since = now - max(patience, MISSED_HEARTBEATS * self.interval)
        silent, done = set[int](), []
        for agent, heard in self._heard.items():
            if heard >= since:
                break
            running = [rank for rank in self._ranks[agent] if rank not in ended]
            silent.update(running)
            if not running:
                done.append(agent)
        for agent in done:
            del self._heard[agent]
        return silent
