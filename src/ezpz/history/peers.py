"""What rank 0 knows of the other ranks, and so when no more records will come."""

import itertools
import time
from dataclasses import dataclass, field

from ezpz.history.messages import ENDED, WAITING, Message

# Seconds without a word after which a rank counts as dead.
SILENCE = 5.0
# Seconds without an update after which a living rank counts as done.
PATIENCE = 10.0

WORKING = "had not finished (a barrier on every rank waits for that)"
SILENT = "stopped answering, and may have died"
UNKNOWN = "sent nothing (no History there, or an early death)"


@dataclass(slots=True)
class Peer:
    heard: float
    host: str = ""
    state: str = ""  # empty until its first message
    waits: int = 0  # how many messages in a row have said WAITING
    finalized: list[str] = field(default_factory=list)
    updated: dict[str | None, float] = field(default_factory=dict)  # by History; None for any
    missed: bool = False  # it has been silent through one wait, and gets no second

    def hear(self, message: Message, now: float) -> None:
        self.state, self.host, self.finalized = message[:3]
        self.heard, self.missed = now, False
        self.waits = self.waits + 1 if self.state == WAITING else 0
        for history, _ in message.records:
            self.updated[None] = self.updated[history] = now


class Peers(dict[int, Peer]):
    def expect(self, world_size: int, now: float) -> None:
        for rank in range(len(self) + 1, world_size):
            self[rank] = Peer(now)

    def alive(self) -> list[int]:
        recently = time.monotonic() - SILENCE
        peers = self.items()
        return [rank for rank, p in peers if p.state not in ("", ENDED) and p.heard > recently]

    def begin_wait(self, history: str | None, patience: float, slack: float) -> "Wait":
        for peer in self.values():  # it may have gone on since, and must say so afresh
            peer.waits, peer.finalized = 0, []
        return Wait(self, history, patience + slack, SILENCE + slack, time.monotonic())


@dataclass
class Wait:
    """For the last records of one History, or of all."""

    peers: Peers
    history: str | None
    patience: float
    silence: float
    since: float

    def seconds(self) -> float:
        return time.monotonic() - self.since

    def _verdict(self, peer: Peer) -> str:
        """What is to be said of a rank if the wait ends now; nothing if all is well."""
        now = time.monotonic()
        if peer.state == ENDED or peer.waits >= 2 or self.history in peer.finalized:
            return ""
        if not peer.state:  # it may still be connecting, which a slow name server holds up
            return UNKNOWN if now > peer.heard + self.silence + SILENCE else WORKING
        if peer.missed or now > max(peer.heard, self.since) + self.silence:
            return SILENT
        # Only a rank that has spoken since then is known to have been idle for so long.
        idle_from = max(peer.updated.get(self.history, 0), self.since) + self.patience
        return "" if peer.heard > idle_from else WORKING

    def working(self) -> list[int]:
        return [rank for rank, peer in self.peers.items() if self._verdict(peer) == WORKING]

    def gaps(self) -> list[str]:
        ranks: dict[str, list[int]] = {}
        for rank, peer in self.peers.items():
            if verdict := self._verdict(peer):
                ranks.setdefault(verdict, []).append(rank)
                peer.missed = verdict == SILENT
        return [f"{named(each)} {verdict}" for verdict, each in ranks.items()]


def named(ranks: list[int]) -> str:
    """`rank 3`, or `ranks 1-4, 7`."""
    groups = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    runs = ([rank for _, rank in group] for _, group in groups)
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(spans[:20])}{', ...' * (len(spans) > 20)}"
