"""One round of asking every rank what it is doing."""

from collections.abc import Set

from ezpz.diagnosis.evidence import Evidence
from ezpz.protocol.messages import TakeSnapshot

# An agent waits up to 4 s for its rank. One that sends nothing has by now missed 3 heartbeats.
TIMEOUT = 6.5


class SnapshotRound:
    """Its `command` must be sent to the agents."""

    def __init__(self, evidence: Evidence, now: float, final: bool) -> None:
        evidence.forget_snapshots()
        self.command = TakeSnapshot(final)
        self._deadline = now + TIMEOUT
        self._awaited = {
            rank
            for rank in evidence.reported_hosts
            if rank not in evidence.ended
            and rank not in evidence.snapshots
            and rank not in evidence.unreachable
        }

    def on_answer(self, rank: int) -> None:
        self._awaited.discard(rank)

    def is_over(self, now: float, without: Set[int] = frozenset()) -> bool:
        """`without` are ranks that are known not to answer."""
        return self._awaited <= without or now > self._deadline
