"""Choosing a launch's slots on one node, and the GPUs that its ranks see there. It is pure.

A program may ask for `cuda:1` where ezpz cannot see it. So beyond the GPUs of the ranks, a number
means the same GPU as without ezpz, or none. And launches that have to move fill a node from its
last GPU down, since the low numbers are those that programs ask for.
"""

from itertools import takewhile
from typing import NamedTuple


class Choice(NamedTuple):
    """Positions among a node's slots."""

    held: list[int]
    seen: list[int]  # in the order that the program counts them


def choose(
    ranks: int, free: list[int], total: int, named: list[int], can_renumber: bool
) -> Choice | None:
    """Choose among the free slots, for a program that is told to use the `named` ones."""
    if named := [number for number in named if number < total]:
        used = named if len(named) >= ranks else sorted({*range(ranks), *named})
        return _for_numbers(used, free, total, can_renumber)
    if len(free) < ranks:
        return None
    if len(free) == total:
        return Choice(free[:ranks], free)
    held = free[-ranks:]
    spare = takewhile(set(free[:-ranks]).__contains__, range(ranks, total))
    return Choice(held, [*held, *spare] if can_renumber else held)


def _for_numbers(used: list[int], free: list[int], total: int, can_renumber: bool) -> Choice | None:
    """Leave the numbers their meaning if those GPUs are free, and else shift them all."""
    # With a shift, equal commands also differ in GPU 0, in case `--gpu 1` only meant "yes".
    for shift in range(total if can_renumber else 1):
        seen = [(number - shift) % total for number in range(used[-1] + 1 if shift else total)]
        held = [seen[number] for number in used]
        if set(held) <= set(free):
            return Choice(held, seen)
    return None
