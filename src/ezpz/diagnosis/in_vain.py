"""Whether ranks wait in vain for one whose error has not ended its process."""

from collections.abc import Set

from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.hang import Hang
from ezpz.diagnosis.stack import is_in_collective, is_leaving

STILL = 5  # seconds. Only then does a probe read the flight recorder.


def all_others_wait(failing: Set[int], hang: Hang) -> bool:
    """Tell whether each other running rank stands in a collective that cannot finish yet."""
    others = set(hang.evidence.running()) - failing
    return (
        bool(others)
        and others.issubset(hang.waiting)
        and all(_stands_still(rank, hang.evidence) for rank in others)
        and not any(stuck.all_entered_alike() for stuck in hang.stuck)
    )


def will_never_come(rank: int, failing: Set[int], hang: Hang) -> bool:
    """Tell whether the awaited rank's error is uncaught, or it is deadlocked in handling it."""
    evidence, record = hang.evidence, hang.record
    if rank in evidence.failures:
        return True
    stack = evidence.snapshots[rank].stack
    if not _stands_still(rank, evidence) or not is_in_collective(stack):
        return False
    others = set(evidence.running()) - failing
    is_recorded = record.is_recorded and all(record.unfinished.get(other) for other in others)
    return is_leaving(stack) or is_recorded


def _stands_still(rank: int, evidence: Evidence) -> bool:
    snapshot = evidence.snapshots.get(rank)
    return bool(snapshot and (snapshot.still or 0) >= STILL)
