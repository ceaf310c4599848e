"""`--stall-timeout` on AMD's and Intel's GPUs, where a rank cannot tell that it waits."""

from collections.abc import Callable

from ezpz.diagnosis.collectives import FlightRecord
from ezpz.diagnosis.evidence import Evidence
from ezpz.supervisor.actions import Action
from ezpz.supervisor.snapshots import SnapshotRound

# Ranks reach the limit one after another, and are looked at no more often than this.
PAUSE = 5.0


class StillRanks:
    def __init__(self, evidence: Evidence, limit: float, do: Callable[[Action], None]) -> None:
        self._evidence, self._limit, self._do = evidence, limit, do
        self.round: SnapshotRound | None = None
        self.is_due = False  # a rank has stood still for as long as the limit
        self._next_look = 0.0

    def have_stalled(self, now: float) -> bool:
        """Tell whether the records show a rank that has waited so long in one collective."""
        if self.is_due and not self.round and now >= self._next_look:
            self.is_due, self.round = False, SnapshotRound(self._evidence, now, final=False)
            self._do(self.round.command)
        if not self.round or not self.round.is_over(now):
            return False
        self.round, self._next_look, world = None, now + PAUSE, self._evidence.innermost
        waiting = (rank for rank, calls in FlightRecord(world).unfinished.items() if calls)
        snapshots = filter(None, map(world.snapshots.get, waiting))
        return any((each.still or 0) >= int(self._limit) for each in snapshots)
