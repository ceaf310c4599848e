"""Running code on one rank, or on one rank at a time."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TextIO, TypeVar

import torch.distributed as dist

from ezpz.distributed.collectives import Failure, Group, broadcast_object, group_size, members
from ezpz.distributed.lifecycle import get_local_group
from ezpz.distributed.ranks import get_local_rank, get_rank, place

P = ParamSpec("P")
T = TypeVar("T")


@contextlib.contextmanager
def do_in_order(group: Group = None) -> Iterator[None]:
    """Run the block on one rank at a time. None leaves before the last has finished.

    If the block raises, later ranks skip it, and all other ranks raise `PeerFailed`.
    """
    if group_size(group) <= 1:
        yield
        return
    ranks = members(group)
    turn = dist.get_rank(group)
    _await_turns(ranks[:turn], group)
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(RuntimeError):  # a lost connection must not hide the cause
            broadcast_object(Failure.of(error), ranks[turn], group)
        raise
    _await_turns(ranks[turn:], group)


@contextlib.contextmanager
def do_in_local_order() -> Iterator[None]:
    """Run the block in order within each node. The nodes do not wait for each other."""
    with do_in_order(get_local_group()):
        yield


def on_rank_0(group: Group = None) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    """Decorate a function to run on the group's first rank; the others get None."""
    if callable(group):
        raise TypeError("on_rank_0 makes a decorator\n  fix: write @on_rank_0()")
    return _only_if(lambda: (get_rank() if group is None else dist.get_rank(group)) == 0)


def on_local_rank_0() -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    """Decorate a function to run on each node's first rank; the others get None."""
    return _only_if(_is_first_on_node)


def print0(
    *args: Any, sep: str = " ", end: str = "\n", file: TextIO | None = None, flush: bool = False
) -> None:
    """Print on rank 0."""
    if get_rank() == 0:
        print(*args, sep=sep, end=end, file=file, flush=flush)


def printl0(
    *args: Any, sep: str = " ", end: str = "\n", file: TextIO | None = None, flush: bool = False
) -> None:
    """Print on each node's first rank."""
    if _is_first_on_node():
        print(*args, sep=sep, end=end, file=file, flush=flush)


def _await_turns(ranks: Sequence[int], group: Group) -> None:
    for rank in ranks:
        if failure := broadcast_object(None, rank, group):
            raise failure.error()


def _is_first_on_node() -> bool:
    if place().local_size is None:  # no launcher told us, so the ranks compare host names
        get_local_group()
    return get_local_rank() == 0


def _only_if(chosen: Callable[[], bool]) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    def decorate(function: Callable[P, T]) -> Callable[P, T | None]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
            return function(*args, **kwargs) if chosen() else None

        return guarded

    return decorate
