"""What torch's record of collectives shows: who waits in which, who is absent, and who differs."""

import graphlib
import re
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.stack import user_place
from ezpz.protocol.messages import SUFFERED, Collective, Kind

# In these, all ranks must pass equal tensors. In gather, scatter and all-to-all they need not.
_EQUAL_INPUTS = r"all_reduce|broadcast|reduce|all_gather|reduce_scatter"
# These end on no rank before all have entered.
_NEEDS_ALL = r"all_reduce|all_gather|all_to_all|reduce_scatter|barrier"
_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Byte": 1}


class Stuck(NamedTuple):
    """The oldest unfinished collective of a group."""

    collective: Collective
    members: Sequence[int]
    waiting: list[int]
    history: dict[int, dict[int, Collective]]  # the group's calls up to it, by number and rank
    is_queued: bool = False  # on a GPU, behind an unfinished collective of another group

    @property
    def calls(self) -> dict[int, Collective]:
        """The call that each rank made as this collective."""
        return self.history.get(self.collective.number, {})

    def forms(self) -> list[tuple[list[int], Collective]]:
        """Return the different calls, each with its ranks, the rarest first."""
        return [(ranks, self.calls[ranks[0]]) for ranks in _by_form(self.calls)]

    def all_entered_alike(self) -> bool:
        """Tell whether nothing in the ranks' records keeps it from finishing."""
        is_whole = len(self.calls) == len(self.members) and not self.is_queued
        return is_whole and len(self.forms()) == 1


class Mismatch(NamedTuple):
    ranks: list[int]  # the minority
    theirs: Collective | None  # None if they died before they could say
    others: Collective
    other_count: int


def plain_name(collective: Collective) -> str:
    """Return `all_gather` for the recorder's `_all_gather_base` and NCCL's `_ALLGATHER_BASE`."""
    name = collective.name.lower().strip("_").removesuffix("_base")
    name = re.sub(r"^all(?=reduce|gather)", "all_", name)
    return "barrier" if name.endswith("barrier") else name


def show(collective: Collective) -> str:
    group = collective.group.partition(":")[2]
    where = "" if group in ("", "0") else f" of group {group}"
    return f"{plain_name(collective)} #{collective.number}{where}"


class FlightRecord:
    """All ranks' collectives. Without any flight recorder, the watchdogs' lines stand in."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._members: dict[str, Sequence[int]] = {}
        self.entries: dict[int, tuple[Collective, ...]] = {}
        for rank, snapshot in evidence.snapshots.items():
            self._members.update(snapshot.members)
            if snapshot.collectives is not None:
                self.entries[rank] = snapshot.collectives
        self.is_recorded, self.has_subgroups = bool(self.entries), bool(self._members)
        if not self.is_recorded:
            failures = evidence.failures.values()
            logged = evidence.timed_out | {f.rank: f.collective for f in failures if f.collective}
            self.entries = {rank: (entry,) for rank, entry in logged.items() if entry}
        self._entered_by_all: dict[str, int] = {}
        self.unfinished = {rank: self._unfinished(rank) for rank in sorted(self.entries)}

    def stuck(self) -> list[Stuck]:
        """Return each group's stuck collective, by most waiters. Those only queued come last."""
        by_group: dict[tuple[str, bool], dict[int, Collective]] = {}
        for rank, entries in self.unfinished.items():
            for entry in reversed(entries):  # so that the oldest stays
                by_group.setdefault((entry.group, entry.p2p), {})[rank] = entry
        found = []
        for (group, _), calls in by_group.items():
            oldest = min(calls.values(), key=lambda entry: entry.number)
            firsts = [self.unfinished[rank][0] for rank in calls]
            is_queued = not group.startswith("gloo") and any(
                (first.group, first.p2p) != (group, oldest.p2p) for first in firsts
            )
            history = self._history(oldest)
            found.append(Stuck(oldest, self.members(group), [*calls], history, is_queued))
        return sorted(found, key=lambda stuck: (stuck.is_queued, -len(stuck.waiting)))

    def may_wait(self, rank: int) -> bool:
        """Tell whether the rank's record leaves open if one of its collectives has finished."""
        entries, snapshot = self.entries[rank], self._evidence.snapshots[rank]
        # The GPU's backend may keep no record, beside a group on gloo that does.
        is_partial = snapshot.device == "gpu" and all(e.group.startswith("gloo") for e in entries)
        return is_partial or any(entry.done is None for entry in entries)

    def members(self, group: str) -> Sequence[int]:
        return self._members.get(group.partition(":")[2], range(self._evidence.world_size))

    def _history(self, last: Collective) -> dict[int, dict[int, Collective]]:
        calls: dict[int, dict[int, Collective]] = {}
        for rank in self.members(last.group):
            for entry in self.entries.get(rank, ()):
                if entry.group == last.group:
                    if entry.p2p:  # batches of these take numbers on some ranks only
                        return {}
                    if entry.number <= last.number:
                        calls.setdefault(entry.number, {})[rank] = entry
        return calls

    def absent_from_last(self, rank: int) -> list[int]:
        """Return the ranks that never entered this rank's last collective, though it ended."""
        # If there are any, it failed, and the program caught the error: gloo marks that as done.
        last, snapshots = (self.entries.get(rank) or [None])[-1], self._evidence.snapshots
        if not last or not last.done or not re.fullmatch(_NEEDS_ALL, plain_name(last)):
            return []
        entries = self.entries[rank]
        # The ranks that have ended left only a count of their collectives in all groups.
        is_plain = not self.has_subgroups and not any(entry.p2p for entry in entries)
        own_count = (snapshots[rank].entered or 0) if is_plain and rank in snapshots else 0

        def is_absent(other: int) -> bool:
            if theirs := [each for each in self.entries.get(other, ()) if each.group == last.group]:
                return theirs[-1].number < last.number and not any(each.p2p for each in theirs)
            if other in self.entries:
                return last.number == 1
            seen = self._evidence.ended.get(other) or snapshots.get(other)
            return bool(seen and seen.entered and seen.entered < own_count)

        return list(filter(is_absent, self.members(last.group)))

    def finished_behind(self, rank: int) -> list[int]:
        """Return the ranks that ended well after fewer collectives. That is only a hint."""
        counts = {each.rank: each.entered or 0 for each in self._evidence.ended.values()}
        # `raise SystemExit` leaves no entries, and a count includes the subgroups.
        own_count = 0 if rank in self.entries else counts.get(rank, 0)
        return [other for other in self._evidence.finished if 0 < counts[other] < own_count]

    def deadlock(self) -> list[int]:
        """Return ranks that wait in a circle, which no other rank could break."""
        peers = {rank: each.peer for rank, each in self._evidence.snapshots.items()}
        # From a rank to what it waits in, and from a collective to the ranks that it lacks.
        waits: dict[int | str, Collection[int | str]] = {
            rank: {peer} for rank, peer in peers.items() if peer is not None
        }
        for stuck in self.stuck() if self.is_recorded else ():
            if stuck.calls:
                name = stuck.collective.group
                waits[name] = {*stuck.members} - {*stuck.calls, *stuck.waiting}
                for rank in stuck.waiting:
                    waits[rank] = [*waits.get(rank, ()), name]
        try:
            graphlib.TopologicalSorter(waits).prepare()
        except graphlib.CycleError as error:
            return sorted({each for each in error.args[1] if isinstance(each, int)})
        return []

    def mismatch(self, stuck: Stuck) -> Mismatch | None:
        """Find where a minority first made another call. gloo survives some, and hangs later."""
        calls, size = stuck.history, len(stuck.members)
        found = [each for number in sorted(calls) if (each := _minority(calls[number], size))]
        if found and found[-1].others.number == stuck.collective.number:
            return next(each for each in found if each.ranks == found[-1].ranks)
        for each in found:
            if each.ranks == sorted(stuck.calls):  # they alone are one collective ahead
                return each
        return self._by_elimination(stuck, stuck.calls)

    def _by_elimination(self, stuck: Stuck, calls: dict[int, Collective]) -> Mismatch | None:
        """Infer the odd rank if gloo aborted one for too much data, and so lost its record."""
        silent = [rank for rank in stuck.members if rank not in calls]
        failure = self._evidence.failures.get(silent[0]) if len(silent) == 1 else None
        if not failure or failure.kind is not Kind.MISMATCH or len(calls) < 2:
            return None
        few, *others = _by_form(calls)
        if not others:  # all the rest agree, so it was the odd one
            return Mismatch(silent, None, stuck.collective, len(calls))
        # It sent less than some other rank, so it is not one of those that sent the most.
        odd, usual = calls[few[0]], calls[others[0][0]]
        if len(others) == 1 and len(few) < len(others[0]) and _bytes(odd) > _bytes(usual) > 0:
            return Mismatch(sorted(few), odd, usual, len(others[0]))
        return None

    def _unfinished(self, rank: int) -> list[Collective]:
        entries, failure = self.entries[rank], self._evidence.failures.get(rank)
        unfinished = list(filter(self._is_unfinished, entries))
        if not failure or failure.late or failure.kind not in SUFFERED:
            return unfinished
        # gloo marks a collective that failed as done. It is the last, if it was called there.
        place = user_place(failure.stack)
        failed = [entry for entry in entries[-1:] if entry.done and place and entry.place == place]
        return unfinished or failed

    def _is_unfinished(self, entry: Collective) -> bool:
        """Where its own record cannot tell, a member that has not entered it yet proves that."""
        if entry.done is not None:
            return not entry.done
        if entry.p2p or not re.fullmatch(_NEEDS_ALL, plain_name(entry)):
            return False
        if (group := entry.group) not in self._entered_by_all:
            records = [self.entries[rank] for rank in self.members(group) if rank in self.entries]
            calls = [[each for each in record if each.group == group] for record in records]
            is_mixed = any(each.p2p for own in calls for each in own)  # their numbers may differ
            lowest = min(own[-1].number if own else 0 for own in calls)
            self._entered_by_all[group] = sys.maxsize if is_mixed else lowest
        return entry.number > self._entered_by_all[group]


def _by_form(calls: dict[int, Collective]) -> list[list[int]]:
    """Return the ranks that made the same call, the fewest first."""
    forms: dict[tuple[object, ...], list[int]] = {}
    for rank, call in calls.items():
        name = plain_name(call)
        form = (name, call.size, call.dtype) if re.fullmatch(_EQUAL_INPUTS, name) else (name,)
        forms.setdefault(form, []).append(rank)
    return sorted(forms.values(), key=len)


def _bytes(call: Collective) -> int:
    return call.size * _BYTES.get(call.dtype, 0)


def _minority(calls: dict[int, Collective], group_size: int) -> Mismatch | None:
    forms = _by_form(calls)
    if len(forms) != 2 or len(forms[1]) * 2 <= group_size:
        return None
    few, many = forms
    return Mismatch(sorted(few), calls[few[0]], calls[many[0]], len(many))
