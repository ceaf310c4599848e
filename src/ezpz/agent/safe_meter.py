"""The meter as the agent's loop uses it: an error in it costs only figures."""

from collections.abc import Callable, Sequence
from typing import Any

from ezpz.agent.meter.meter import Meter, RankMeter, RankState
from ezpz.cluster.identity import Identity
from ezpz.common.watching import FIGURES, Watching
from ezpz.protocol.config import AgentConfig
from ezpz.protocol.messages import Event, Failed, Notice, Usage


class SafeMeter(Meter):
    def __init__(self, config: AgentConfig, first: Identity, send: Callable[[Event], None]) -> None:
        super().__init__(config, first)
        self._watching = Watching(FIGURES, lambda text: send(Notice(first.rank, text)))

    def add_rank(self, rank: int) -> RankMeter:
        self.ranks.append(_SafeRankMeter(rank, self, self._watching))
        return self.ranks[-1]

    def start(self, states: Sequence[RankState], rank_env: dict[str, str]) -> None:
        with self._watching:
            super().start(states, rank_env)


class _SafeRankMeter(RankMeter):
    def __init__(self, rank: int, node: Meter, watching: Watching) -> None:
        super().__init__(rank, node)
        self._watching = watching

    def on_note(self, note: dict[str, Any]) -> None:
        with self._watching:
            super().on_note(note)

    def usage(self, ended: bool) -> Usage:
        with self._watching:
            return super().usage(ended)
        return Usage(self.rank, ended=ended)

    def explain(self, failed: Failed) -> Failed:
        with self._watching:
            return super().explain(failed)
        return failed
