"""Watches ranks that have an error and still run, until they end or the others wait in vain."""

from collections.abc import Callable

from ezpz.diagnosis import in_vain
from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.hang import Hang
from ezpz.protocol.messages import Failed, Lingering
from ezpz.supervisor.actions import Action, Warn
from ezpz.supervisor.snapshots import SnapshotRound

# Seconds between looks at all ranks. The first comes when they can have stood still long enough.
FIRST_PAUSE, SLOWER, LONGEST_PAUSE = 2.3, 1.3, 60.0


class LingeringRanks:
    def __init__(self, evidence: Evidence, do: Callable[[Action], None]) -> None:
        self._evidence, self._do = evidence, do
        self.round: SnapshotRound | None = None
        self._ranks: dict[int, Lingering] = {}
        self._next_look, self._pause = 0.0, FIRST_PAUSE
        self._has_warned = False

    def add(self, event: Lingering, now: float) -> None:
        if not self._ranks:
            self._next_look, self._pause = now + FIRST_PAUSE, FIRST_PAUSE
        self._ranks[event.rank] = event

    def review(self, now: float) -> Failed | None:
        """Return the error for whose rank all others are shown to wait in vain, if there is one."""
        if not self.round:
            self._ranks = {r: e for r, e in self._ranks.items() if r not in self._evidence.ended}
            if self._ranks and now >= self._next_look:
                self.round = SnapshotRound(self._evidence, now, final=False)
                self._do(self.round.command)
            return None
        if not self.round.is_over(now):
            return None
        self.round, self._next_look = None, now + self._pause
        self._pause = min(self._pause * SLOWER, LONGEST_PAUSE)
        return self._judge()

    def _judge(self) -> Failed | None:
        evidence, errors = self._evidence, dict[int, Failed]()
        for rank in list(self._ranks):
            snapshot = evidence.snapshots.get(rank)
            if error := evidence.failures.get(rank) or (snapshot and snapshot.failing):
                errors[rank] = error
            elif snapshot:  # it has survived its error
                del self._ranks[rank]
        if not errors:
            return None
        hang = Hang(evidence)
        are_awaited = in_vain.all_others_wait(errors.keys(), hang)
        for rank, error in errors.items() if are_awaited else ():
            is_decided = not self._ranks[rank].is_wrapped  # else its wrapper decides
            if is_decided and in_vain.will_never_come(rank, errors.keys(), hang):
                return error
        rank, error = next(iter(errors.items()))
        if are_awaited:
            self._warn(rank, f"holds up the others while it cleans up after {error.cause}")
        elif rank in evidence.failures:
            self._warn(rank, f"waits for its threads or exit handlers, after {error.cause}")
        return None

    def _warn(self, rank: int, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._do(Warn(f"{text}; the job goes on", self._evidence.name([rank])))
