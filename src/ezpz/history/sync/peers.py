"""What rank 0 knows of the other ranks, and so when no more records will come."""

import time
from dataclasses import dataclass, field

from ezpz.common.text import name_ranks
from ezpz.history.sync.messages import ENDED, WAITING, Finalized, RankMessage

# Seconds without a message after which a rank counts as dead.
DEAD_AFTER = 5.0
# Seconds without an update after which a living rank counts as done.
IDLE_AFTER = 10.0

WORKING = "had not finished (a barrier on every rank waits for that)"
SILENT = "stopped answering, and may have died"
UNKNOWN = "sent nothing (no History there, or an early death)"


@dataclass(slots=True)
class Peer:
    heard: float  # when its last message came
    host: str = ""
    state: str = ""  # empty until its first message
    waits: int = 0  # how many messages in a row have said WAITING
    finalized: Finalized = field(default_factory=list)
    updated: dict[str | None, float] = field(default_factory=dict)  # by History; None for any
    missed: bool = False  # it was silent for a whole wait, and is not waited for again
    idled: float = 0.0  # when a wait found it idle; 0 once it updates again

    def hear(self, message: RankMessage, now: float) -> None:
        self.state, self.host, self.finalized = message.state, message.host, message.finalized
        self.heard, self.missed = now, False
        self.waits = self.waits + 1 if self.state == WAITING else 0
        if message.records or self.waits:
            self.idled = 0.0
        for history, _ in message.records:
            self.updated[None] = self.updated[history] = now


class Peers(dict[int, Peer]):
    # When rank 0 last updated. A rank that was idle before that may now have an update to make.
    own_update = 0.0

    def expect(self, world_size: int, now: float) -> None:
        for rank in range(len(self) + 1, world_size):
            self[rank] = Peer(now)

    def alive(self, slack: float) -> list[int]:
        recently = time.monotonic() - DEAD_AFTER - slack
        peers = self.items()
        return [rank for rank, p in peers if p.state not in ("", ENDED) and p.heard > recently]

    def begin_wait(self, history: str | None, idle_after: float, slack: float) -> "Wait":
        for peer in self.values():  # a rank may have gone on since its last message
            peer.waits, peer.finalized = 0, []
        return Wait(
            peers=self,
            history=history,
            idle_after=idle_after + slack,
            dead_after=DEAD_AFTER + slack,
            since=time.monotonic(),
        )


@dataclass
class Wait:
    """Rank 0's wait for the last records of one History, or of all if `history` is None."""

    peers: Peers
    history: str | None
    idle_after: float
    dead_after: float
    since: float

    def seconds(self) -> float:
        return time.monotonic() - self.since

    def _problem(self, peer: Peer) -> str:
        """Return what to report about a rank if the wait ends now; empty if all is well."""
        now = time.monotonic()
        if self._is_done(peer):
            return ""
        if not peer.state:  # it may still be connecting, which a slow name server holds up
            return UNKNOWN if now > peer.heard + self.dead_after + DEAD_AFTER else WORKING
        if peer.missed or now > max(peer.heard, self.since) + self.dead_after:
            return SILENT
        if peer.idled > self.peers.own_update or self._is_idle(peer, self.history):
            return ""
        return WORKING

    def _is_done(self, peer: Peer) -> bool:
        return peer.state == ENDED or peer.waits >= 2 or self.history in peer.finalized

    def _is_idle(self, peer: Peer, history: str | None) -> bool:
        # Compare with its last message, not with now: it may have updated since that message.
        return peer.heard > max(peer.updated.get(history, 0), self.since) + self.idle_after

    def working(self) -> list[int]:
        return [rank for rank, peer in self.peers.items() if self._problem(peer) == WORKING]

    def gaps(self) -> list[str]:
        ranks: dict[str, list[int]] = {}
        for rank, peer in self.peers.items():
            if problem := self._problem(peer):
                ranks.setdefault(problem, []).append(rank)
                peer.missed = problem == SILENT
            elif not self._is_done(peer) and self._is_idle(peer, None):
                peer.idled = time.monotonic()
        return [f"{name_ranks(each)} {problem}" for problem, each in ranks.items()]
