"""Which ranks hold up the others, as far as the evidence proves it."""

from typing import NamedTuple

from ezpz.common.text import count, name_ranks
from ezpz.diagnosis import collectives
from ezpz.diagnosis.collectives import FlightRecord, Mismatch, Stuck
from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.groups import RankGroup, Standing, group_ranks
from ezpz.diagnosis.stack import is_at_rendezvous, user_place
from ezpz.protocol.messages import SUFFERED, Collective, Failed, Stack

MOST_GROUPS, MOST_FRAMES = 5, 12
USUAL_WAIT = 5  # seconds; in a healthy job, some rank is always the last to arrive
_HAVE_A_ROOT = ("broadcast", "reduce", "gather", "scatter")  # which torch does not record


class Culprits(NamedTuple):
    ranks: list[int]  # that are to blame; none without proof
    text: str  # what they did; or else what was seen
    signature: str = ""  # equal if the same happens on another rank
    details: tuple[tuple[str, str], ...] = ()
    certain: bool = True


class Hang:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.record = FlightRecord(evidence)
        self.stuck = self.record.stuck()
        self.deadlock = self.record.deadlock()
        self.groups = group_ranks(evidence, self.record)
        self.waiting = self.ranks_that_are(Standing.WAITING)

    def ranks_that_are(self, standing: Standing) -> list[int]:
        return [rank for group in self.groups if group.standing is standing for rank in group.ranks]

    def longest_wait(self) -> float:
        """Return the longest wait in seconds, of the ranks that could say."""
        snapshots = [self.evidence.snapshots.get(rank) for rank in self.waiting]
        waits = [each.still for each in snapshots if each and each.still is not None]
        return max(waits, default=float("inf"))

    def find(self, connection_lost: bool = False) -> Culprits:
        """Name the ranks to blame. One that is merely busy cannot explain a lost connection."""
        for stuck in self.stuck:
            if mismatch := self.record.mismatch(stuck):
                return self._blame_mismatch(mismatch)
        if any(len(stuck.forms()) > 1 for stuck in self.stuck):
            return self.describe()
        suspects = [] if self.deadlock and not connection_lost else self._suspects(connection_lost)
        accused = sum(len(group.ranks) for group in suspects)
        # If most ranks are elsewhere, the few that wait may as well be the ones in the wrong.
        is_minority = accused * 2 <= self.evidence.world_size
        if len(suspects) == 1 and self.waiting and (is_minority or self.at_rendezvous()):
            return self._blame_group(suspects[0])
        return self.describe()

    def at_rendezvous(self) -> bool:
        waiting = (group for group in self.groups if group.standing is Standing.WAITING)
        return any(is_at_rendezvous(group.stack) for group in waiting)

    def describe(self) -> Culprits:
        """Say what was seen, and accuse no rank."""
        evidence, groups = self.evidence, self.groups
        everyone = f"all {evidence.world_size:,} ranks are" if evidence.world_size > 1 else "it is"
        for stuck in self.stuck:
            if len(forms := stuck.forms()) > 1:
                calls = [f"{name_ranks(ranks, 4)} {self._call(call)}" for ranks, call in forms[:3]]
                number = stuck.collective.number
                return Culprits([], f"the ranks differ in collective #{number}: {'; '.join(calls)}")
        if self.deadlock:
            return Culprits([], f"{name_ranks(self.deadlock, 4)} wait for each other")
        for stuck in () if self.ranks_that_are(Standing.BUSY) else self.stuck:
            if stuck.all_entered_alike():
                on_cpu = stuck.collective.group.startswith("gloo")
                fault = f"the fault is in {'the network' if on_cpu else 'a GPU or the network'}"
                if collectives.plain_name(stuck.collective) in _HAVE_A_ROOT:
                    fault = f"they passed different `src` or `dst`, or {fault}"
                return Culprits(
                    [],
                    f"all {count(len(stuck.members), 'rank')} entered "
                    f"{collectives.show(stuck.collective)} alike, and it did not finish: {fault}",
                )
        if len(groups) == 1:
            return Culprits([], f"{everyone} {groups[0].where(evidence, 'stuck at')}")
        if self.stuck:
            waits = f"{count(len(self.stuck[0].waiting), 'rank')} of {evidence.world_size:,}"
            return Culprits([], f"{waits} waited in {collectives.show(self.stuck[0].collective)}")
        return Culprits([], f"the ranks are stuck at {len(groups):,} different places")

    def where_lines(self) -> list[tuple[str, str]]:
        lines = [
            ("where", f"{self.evidence.name(group.ranks)}: {group.where(self.evidence)}")
            for group in self.groups[:MOST_GROUPS]
        ]
        if rest := self.groups[MOST_GROUPS:]:
            lines.append(("where", f"the rest are at {len(rest):,} other places"))
        return lines

    def stacks_report(self, whole: bool = False) -> list[str]:
        is_held_up = whole or self.longest_wait() >= USUAL_WAIT
        evidence, accused = self.evidence, self.find().ranks if is_held_up else []
        shown = self.groups if whole else self.groups[:MOST_GROUPS]
        lines = []
        for group in shown:
            mark = "  <- look here" if group.ranks == accused else ""
            lines.append(f"  {evidence.name(group.ranks)}: {group.where(evidence)}{mark}")
            frames = group.stack if whole else group.stack[-MOST_FRAMES:]
            lines += [f"      {evidence.show(place)}" for place in frames]
            if worker := self._worker(group):
                lines.append("    its loader worker:")
                lines += [f"      {evidence.show(place)}" for place in worker[-MOST_FRAMES:]]
        if rest := self.groups[len(shown) :]:
            ranks = sum(len(group.ranks) for group in rest)
            lines.append(f"  and {count(ranks, 'rank')} at {len(rest):,} other places")
        return lines

    def _suspects(self, connection_lost: bool) -> list[RankGroup]:
        left = [group for group in self.groups if group.standing is Standing.LEFT]
        busy = [group for group in self.groups if group.standing is Standing.BUSY]
        if connection_lost:
            return left
        # Where the record explains every wait, only members of those groups can be the cause.
        explained = {rank for stuck in self.stuck for rank in stuck.waiting}
        if self.record.is_recorded and explained.issuperset(self.waiting):
            needed = {rank for stuck in self.stuck for rank in stuck.members}
            narrowed = [
                group._replace(ranks=[rank for rank in group.ranks if rank in needed])
                for group in left + busy
            ]
            return [group for group in narrowed if group.ranks]
        return left + busy

    def _blame_group(self, group: RankGroup) -> Culprits:
        evidence, rank = self.evidence, group.ranks[0]
        where, details = group.where(evidence), []
        if not group.stack:
            text = f"{where}, while the others needed it"
        elif rank in evidence.absent_from_rendezvous() or self.at_rendezvous():
            text = f"never reached the rendezvous: it is {where}"
        elif group.standing is Standing.LEFT:
            text = f"left early, while the others needed it: it is {where}"
        else:
            text = f"hangs {where}"
        if missed := self._missed_by(rank):
            text += f", and never entered {collectives.show(missed.collective)}"
        details += innermost_frame(group.stack, evidence)
        if place := user_place(self._worker(group)):
            details.append(("data", f"it waits for a loader worker at {evidence.show(place)}"))
        if (snapshot := evidence.snapshots.get(rank)) and snapshot.thread_error:
            details.append(("hint", f"one of its threads had died of {snapshot.thread_error}"))
        # With no majority, leaving too soon looks the same as the others' doing too much.
        is_tie = group.standing is Standing.LEFT and len(group.ranks) >= len(self.waiting)
        if is_tie and not self.at_rendezvous():
            others = name_ranks(self.waiting, 4)
            note = f"or {others} made a call too many, as under `if rank == 0:`"
            return Culprits(group.ranks, text, where, (*details, ("note", note)), certain=False)
        if self.record.has_subgroups and not self.record.is_recorded:
            note = "without torch's record, it is not known in which groups the others wait"
            return Culprits(group.ranks, text, where, (*details, ("note", note)), certain=False)
        return Culprits(group.ranks, text, where, tuple(details))

    def _missed_by(self, rank: int) -> Stuck | None:
        if rank not in self.record.entries:
            return None
        for stuck in self.stuck:
            if stuck.calls and rank in stuck.members and rank not in stuck.calls:
                return stuck
        return None

    def _blame_mismatch(self, mismatch: Mismatch) -> Culprits:
        theirs, others = mismatch.theirs, mismatch.others
        same_name = not theirs or collectives.plain_name(theirs) == collectives.plain_name(others)
        mine = self._call(theirs, same_name) if theirs else "passed a tensor of another size"
        rest = f"{count(mismatch.other_count, 'rank')} {self._call(others, same_name)}"
        return Culprits(mismatch.ranks, f"{mine}, where {rest} (collective #{others.number})", mine)

    def _call(self, call: Collective, with_size: bool = True) -> str:
        text = f"called {collectives.plain_name(call)}"
        if with_size and call.size > 0:
            text += f" on {call.size:,} {call.dtype.lower()}".rstrip()
            text += " element" if call.size == 1 else " elements"
        return f"{text} at {self.evidence.show(call.place)}" if call.place else text

    def _worker(self, group: RankGroup) -> Stack:
        snapshot = self.evidence.snapshots.get(group.ranks[0])
        return snapshot.worker if snapshot else ()


def innermost_frame(stack: Stack, evidence: Evidence) -> list[tuple[str, str]]:
    """Show the innermost frame too: under a framework, the user's is always `trainer.fit`."""
    if stack and stack[-1] != user_place(stack):
        return [("in", evidence.show(stack[-1]))]
    return []


def stacks_of_failures(evidence: Evidence) -> list[str]:
    """Return the whole stack of each different error that ranks had of their own."""
    alike: dict[Stack, list[Failed]] = {}
    for failure in evidence.failures.values():
        if failure.stack and failure.kind not in SUFFERED:
            alike.setdefault(failure.stack, []).append(failure)
    lines = []
    for stack, failures in alike.items():
        lines.append(f"  {evidence.name(each.rank for each in failures)}: {failures[0].cause}")
        lines += [f"      {evidence.show(place)}" for place in stack]
    return lines
