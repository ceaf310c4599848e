"""Where every rank is: ranks with equal stacks as one group, and whether that group waits."""

import enum
from typing import NamedTuple

from ezpz.diagnosis import stack as stacks
from ezpz.diagnosis.collectives import FlightRecord
from ezpz.diagnosis.evidence import Evidence
from ezpz.protocol.messages import SUFFERED, Stack

_WRAPPERS = ("_", "wrapper", "inner", "decorate")


class Standing(enum.Enum):
    WAITING = enum.auto()  # for other ranks
    BUSY = enum.auto()  # surely not waiting for them
    LEFT = enum.auto()  # it has ended, or is on its way out
    # On a GPU a rank waits for a collective in any later call, so a stack alone cannot tell.
    UNKNOWN = enum.auto()


class RankGroup(NamedTuple):
    ranks: list[int]
    stack: Stack
    state: str  # for ranks that show no stack
    standing: Standing

    def where(self, evidence: Evidence, at: str = "at") -> str:
        """Say where these ranks are. `at` comes before a place of which no more is known."""
        place = stacks.user_place(self.stack)
        if place is None:
            return self.state
        called = self.stack[self.stack.index(place) + 1 :]
        names = [frame.function for frame in called if not frame.function.startswith(_WRAPPERS)]
        line = evidence.show(place)
        if self.standing is Standing.WAITING:
            return f"waiting in {names[0]} at {line}" if names else f"waiting at {line}"
        is_leaving = names and self.standing is Standing.LEFT
        return f"in {names[0]} at {line}" if is_leaving else f"{at} {line}"


def group_ranks(evidence: Evidence, record: FlightRecord) -> list[RankGroup]:
    """Group the ranks by place: the smallest group first, and of equals the one not waiting."""
    finished = set(evidence.finished)
    places: dict[tuple[Stack, str, Standing | None], list[int]] = {}
    for rank in range(evidence.world_size):
        places.setdefault(_place_of(rank, evidence, record, rank in finished), []).append(rank)
    waiting = {stack for stack, _, known in places if stack and known is Standing.WAITING}
    # Ranks wait only in torch.distributed's own calls on CPUs, and before any collective.
    devices = {snapshot.device for snapshot in evidence.snapshots.values()} - {""}
    if any("gloo" in failure.cause.lower() for failure in evidence.failures.values()):
        devices.add("cpu")
    stacks_tell = devices == {"cpu"} or any(stacks.is_at_rendezvous(each) for each, _, _ in places)
    merged: dict[tuple[Stack, str, Standing], list[int]] = {}
    for (stack, state, known), ranks in places.items():
        standing = known or _judge_stack(stack, stack in waiting, stacks_tell)
        merged.setdefault((stack, state, standing), []).extend(ranks)
    groups = [RankGroup(sorted(ranks), *place) for place, ranks in merged.items()]
    if not record.is_recorded and _wait_for_host_work(groups, evidence):
        waits = {Standing.UNKNOWN: Standing.WAITING}
        groups = [
            each._replace(standing=waits.get(each.standing, each.standing)) for each in groups
        ]
    return sorted(groups, key=lambda group: (len(group.ranks), group.standing is Standing.WAITING))


def _wait_for_host_work(groups: list[RankGroup], evidence: Evidence) -> bool:
    """Tell whether most ranks stand at one line, and need the few that load data or write files."""
    if len(groups) != 2:
        return False
    few, most = sorted(groups, key=lambda group: len(group.ranks))
    if len(few.ranks) == len(most.ranks) or most.standing is not Standing.UNKNOWN or not most.stack:
        return False
    is_together = any(each.entered is not None for each in evidence.snapshots.values())
    is_together |= any("/torch/distributed/" in place.file for place in few.stack)
    return is_together and stacks.is_host_work(few.stack)


def _place_of(
    rank: int, evidence: Evidence, record: FlightRecord, finished: bool
) -> tuple[Stack, str, Standing | None]:
    """Return the rank's stack, state and standing, which is None if only the stack can tell."""
    failure, snapshot = evidence.failures.get(rank), evidence.snapshots.get(rank)
    stack = snapshot.stack if snapshot else ()
    if snapshot and not failure:  # it may be cleaning up after another rank let it down
        failure = snapshot.failing or snapshot.handling
    if failure and failure.kind in SUFFERED and not failure.late:
        stack = failure.stack or stack
        return stack, "" if stack else "waiting for the others", Standing.WAITING
    if finished:
        return (), "ended early with status 0", Standing.LEFT
    if rank in evidence.timed_out:
        return stack, "" if stack else "waiting for the others", Standing.WAITING
    if not stack:
        return (), *_without_stack(rank, evidence)
    if snapshot and (snapshot.left_group or stacks.is_leaving(stack)):
        return stack, "", Standing.LEFT
    elsewhere = Standing.UNKNOWN if snapshot and snapshot.may_wait else None
    if record.is_recorded and rank in record.entries:
        # Some waits are not recorded: for the store, and gloo's send and recv.
        if record.unfinished[rank] or stacks.is_in_collective(stack):
            return stack, "", Standing.WAITING
        if record.may_wait(rank) and not stacks.is_host_work(stack):
            return stack, "", Standing.UNKNOWN
        return stack, "", elsewhere or Standing.BUSY
    return stack, "", None if stacks.is_waiting(stack) else elsewhere


def _without_stack(rank: int, evidence: Evidence) -> tuple[str, Standing]:
    snapshot = evidence.snapshots.get(rank)
    if rank in evidence.unreachable:
        return "out of the supervisor's reach", Standing.UNKNOWN
    if rank not in evidence.reported_hosts:
        return "not started by the launcher", Standing.BUSY
    if snapshot and snapshot.left_group:
        return "ending early, as its Python shuts down", Standing.LEFT
    if snapshot and not snapshot.python:
        return "running a program that shows no Python stack", Standing.UNKNOWN
    return "not answering: still preloading, stopped, or stuck in the kernel", Standing.BUSY


def _judge_stack(stack: Stack, same_as_a_waiting_rank: bool, stacks_tell: bool) -> Standing:
    if same_as_a_waiting_rank or stacks.is_waiting(stack):
        return Standing.WAITING
    return Standing.BUSY if stacks_tell or stacks.is_host_work(stack) else Standing.UNKNOWN
