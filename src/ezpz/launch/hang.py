"""Where every rank is, and which of them the others are waiting for."""

from typing import NamedTuple

from ezpz.launch.evidence import Evidence
from ezpz.launch.stack import Stack, is_waiting_for_others, user_place

MOST_GROUPS, MOST_FRAMES = 5, 12
WRAPPERS = ("_", "wrapper", "inner", "decorate")
FINISHED = "ended early with status 0"


class Group(NamedTuple):
    """Ranks that are at the same place."""

    ranks: list[int]
    stack: Stack
    state: str  # for ranks that show no stack
    waiting: bool

    def where(self) -> str:
        if self.state:
            return self.state
        place = user_place(self.stack)
        assert place
        called = self.stack[self.stack.index(place) + 1 :]
        names = [frame.function for frame in called if not frame.function.startswith(WRAPPERS)]
        if not self.waiting:
            return f"at {place}"
        return f"waiting in {names[0]} at {place}" if names else f"waiting at {place}"


def group_ranks(evidence: Evidence) -> list[Group]:
    """The smallest group first, and of equal ones those that are not waiting."""
    finished = set(evidence.finished)
    places: dict[tuple[Stack, str, bool], list[int]] = {}
    for rank in range(evidence.world_size):
        failure = evidence.failures.get(rank)
        stack, state = evidence.stacks.get(rank) or (), ""
        waiting = is_waiting_for_others(stack)
        if failure and not failure.late:
            stack, waiting = failure.stack, True
            state = "" if stack else "waiting for the others"
        elif rank in finished and not stack:
            state = FINISHED
        elif rank not in evidence.reported_hosts:
            state = "not started by the launcher"
        elif evidence.stacks.get(rank, ()) is None:
            state = "running a program that shows no Python stack"
        elif not stack:
            state = "not answering: still preloading, stopped, or stuck in the kernel"
        places.setdefault((stack, state, waiting), []).append(rank)
    groups = [Group(ranks, *place) for place, ranks in places.items()]
    return sorted(groups, key=lambda group: (len(group.ranks), group.waiting))


def find_odd_group(groups: list[Group], evidence: Evidence) -> tuple[Group, bool]:
    """The ranks that hold up the rest, and whether the evidence for that is clear."""
    elsewhere = [group for group in groups if not group.waiting]
    finished = [group for group in elsewhere if group.state == FINISHED]
    if finished and "lost" in evidence.kinds:
        return finished[0], True
    if elsewhere and len(elsewhere) < len(groups):
        return elsewhere[0], len(elsewhere) == 1
    # All wait, in different collectives; or none does, as when a GPU queues them.
    running = [group for group in groups if group.state != FINISHED] or groups
    is_minority = len(running) == 2 and len(running[0].ranks) < len(running[1].ranks)
    return running[0], is_minority and bool(running[1].stack)


def is_at_rendezvous(groups: list[Group]) -> bool:
    return any(place.function == "init_process_group" for group in groups for place in group.stack)


def stacks_report(evidence: Evidence) -> list[str]:
    """Every group with its stack, for a job that goes on running."""
    groups = group_ranks(evidence)
    odd, clear = find_odd_group(groups, evidence)
    lines = []
    for group in groups[:MOST_GROUPS]:
        mark = "  <- elsewhere" if clear and group is odd else ""
        lines.append(f"  {evidence.name(group.ranks)}: {group.where()}{mark}")
        lines += [f"      {place}" for place in group.stack[-MOST_FRAMES:]]
    if rest := groups[MOST_GROUPS:]:
        ranks = sum(len(group.ranks) for group in rest)
        lines.append(f"  and {ranks:,} ranks at {len(rest):,} other places")
    return lines
