"""In which of its groups a rank waits. Only ranks that share that group can be holding it up."""

from __future__ import annotations

import sys
from itertools import islice

from . import recorder, torch_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORLD, MOST_GROUPS = "", 12


def _labelled_groups() -> list[tuple[str, Any]]:
    """Return the groups, oldest first, each with a label that all of its members work out alike."""
    if not torch_state.has_group():
        return []
    members = sys.modules[torch_state.C10D]._world.pg_group_ranks
    groups = [(members.get(group, ()), group) for group in torch_state.groups()]
    world = max(len(ranks) for ranks, _ in groups)
    if not any(1 < len(ranks) < world for ranks, _ in groups):
        return []
    return [(_label(ranks, world), group) for ranks, group in groups if ranks][:MOST_GROUPS]


def _label(ranks: dict[int, int], world: int) -> str:
    if len(ranks) == world:
        return WORLD
    return ",".join(map(str, (len(ranks), *islice(ranks, 2), next(reversed(ranks)))))


def labels() -> list[str]:
    """Return the labels of the rank's groups; none if it shares only the world with others."""
    return [label for label, _ in _labelled_groups()]


class AwaitedGroups:
    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._moved: set[int] = set()  # the groups that the rank has entered last

    def find(self, counters: recorder.Counters, is_in_call: bool) -> set[str]:
        """Return the labels of the groups that the rank waits in, if it does."""
        groups = _labelled_groups()
        numbers = [torch_state.sequence_number(group) for _, group in groups]
        moved = {at for at, old in enumerate(self._numbers[: len(numbers)]) if old != numbers[at]}
        self._numbers, self._moved = numbers, moved or self._moved
        found = set()
        # A status does not name its group. Their numbers match, and equal ones are in order.
        for number in {pair[0] for pair in counters if recorder.is_in_flight(*pair)}:
            statuses = [pair for pair in counters if pair[0] == number]
            alike = [at for at, each in enumerate(numbers) if each == number]
            if len(alike) == len(statuses):
                found |= {at for at, pair in zip(alike, statuses) if recorder.is_in_flight(*pair)}  # noqa: B905
        if is_in_call or not counters:  # gloo's sends have no status, and its counters may lag
            found = found & self._moved or (self._moved if len(self._moved) == 1 else found)
        return {label for at, (label, _) in enumerate(groups) if at in found}
