"""Which agents see a save. While any does, none sends a signal by a timer."""

from collections.abc import Callable, Set

from ezpz.common.text import count
from ezpz.diagnosis.evidence import Evidence
from ezpz.protocol.messages import Hold, Writing
from ezpz.supervisor.actions import Action, Say

SPOKEN_OF_AFTER, SPOKEN_OF_AGAIN = 3.0, 600.0


class Saves:
    def __init__(self, evidence: Evidence, limit: float, do: Callable[[Action], None]) -> None:
        self._evidence, self._limit, self._do = evidence, limit, do
        self._writing: dict[int, Writing] = {}  # by agent
        self._told: bool | None = None
        self._speak_at: float | None = None

    def __bool__(self) -> bool:
        return bool(self._writing)

    def prepare(self) -> None:
        """Have the agents look for saves, and tell them whether there is one."""
        if self._told != bool(self):
            self._told = bool(self)
            self._do(Hold(self._told))

    def add(self, event: Writing) -> None:
        self._writing[event.rank] = event
        self.forget(set() if event.what else {event.rank})

    def forget(self, agents: Set[int]) -> None:
        for agent in agents:
            self._writing.pop(agent, None)
        if self._told or self:
            self.prepare()

    def tend(self, now: float) -> None:
        if not self:
            return
        self._speak_at = self._speak_at or now + SPOKEN_OF_AFTER
        if now >= self._speak_at:
            self._speak_at = now + SPOKEN_OF_AGAIN
            first, *rest = self._writing.values()
            what = first.what.replace(f" {self._evidence.directory}/", " ", 1)
            more = f", and for {count(len(rest), 'more writer')}" if rest else ""
            limit = "" if self._limit == float("inf") else f" up to {self._limit:,.0f} s"
            who = self._evidence.name([first.writer])
            self._do(Say(f"waiting{limit} for {who}, which {what}{more}"))
