"""Which agents have gone silent. An agent is known by its first rank."""

from collections import OrderedDict

MISSED_HEARTBEATS = 3
# An agent whose connection closed makes a new one at once, if it lives.
RECONNECT_TAKES = 2.0
# However many agents there are, about this many heartbeats arrive each second at most.
SHORTEST_INTERVAL, MOST_EACH_SECOND = 2.0, 700


def heartbeat_interval(agents: int) -> float:
    return max(SHORTEST_INTERVAL, agents / MOST_EACH_SECOND)


class Heartbeats:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        # The longest silent first, so that a look at a healthy job ends after one agent.
        self._heard: OrderedDict[int, float] = OrderedDict()
        self._closed: dict[int, float] = {}

    def __len__(self) -> int:
        """The agents that have connected, and have not finished."""
        return len(self._heard)

    def __contains__(self, agent: int) -> bool:
        return agent in self._heard

    def hear(self, agent: int, now: float) -> None:
        self._heard[agent] = now
        self._heard.move_to_end(agent)
        self._closed.pop(agent, None)

    def disconnect(self, agent: int, now: float) -> None:
        if agent in self._heard:
            self._closed[agent] = now

    def forget(self, agent: int) -> None:
        self._heard.pop(agent, None)
        self._closed.pop(agent, None)

    def silent(self, now: float, timeout: float = 0) -> set[int]:
        since = now - max(timeout, RECONNECT_TAKES)
        silent = {agent for agent, closed in self._closed.items() if closed < since}
        since = now - max(timeout, MISSED_HEARTBEATS * self._interval)
        for agent, heard in self._heard.items():
            if heard >= since:
                break
            silent.add(agent)
        return silent
