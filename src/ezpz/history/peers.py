"""What rank 0 knows of the other ranks, and so when no more records will come."""

import itertools
import time
from dataclasses import dataclass, field

from ezpz.history.messages import ENDED, WAITING, Finalized, Message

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
    finalized: Finalized = field(default_factory=list)
    updated: dict[str | None, float] = field(default_factory=dict)  # by History; None for any
    missed: bool = False  # it has been silent through one wait, and gets no second
    idled: float = 0.0  # when it had been idle through one, and has been since

    def hear(self, message: Message, now: float) -> None:
        self.state, self.host, self.finalized = message[:3]
        self.heard, self.missed = now, False
        self.waits = self.waits + 1 if self.state == WAITING else 0
        if message.records or self.waits:
            self.idled = 0.0
        for history, _ in message.records:
            self.updated[None] = self.updated[history] = now


class Peers(dict[int, Peer]):
    own_update = 0.0  # rank 0's last, after which an idle rank may have one to make too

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
        if self._is_done(peer):
            return ""
        if not peer.state:  # it may still be connecting, which a slow name server holds up
            return UNKNOWN if now > peer.heard + self.silence + SILENCE else WORKING
        if peer.missed or now > max(peer.heard, self.since) + self.silence:
            return SILENT
        if peer.idled > self.peers.own_update or self._is_idle(peer, self.history):
            return ""
        return WORKING

    def _is_done(self, peer: Peer) -> bool:
        return peer.state == ENDED or peer.waits >= 2 or self.history in peer.finalized

    def _is_idle(self, peer: Peer, history: str | None) -> bool:
        # Only a rank that has spoken since then is known to have been idle for so long.
        return peer.heard > max(peer.updated.get(history, 0), self.since) + self.patience

    def working(self) -> list[int]:
        return [rank for rank, peer in self.peers.items() if self._verdict(peer) == WORKING]

    def gaps(self) -> list[str]:
        ranks: dict[str, list[int]] = {}
        for rank, peer in self.peers.items():
            if verdict := self._verdict(peer):
                ranks.setdefault(verdict, []).append(rank)
                peer.missed = verdict == SILENT
            elif not self._is_done(peer) and self._is_idle(peer, None):
                peer.idled = time.monotonic()
        return [f"{named(each)} {verdict}" for verdict, each in ranks.items()]


def named(ranks: list[int]) -> str:
    """`rank 3`, or `ranks 1-4, 7`."""
    groups = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    runs = ([rank for _, rank in group] for _, group in groups)
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(spans[:20])}{', ...' * (len(spans) > 20)}"
