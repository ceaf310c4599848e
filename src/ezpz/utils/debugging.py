"""A debugger for one rank of many."""

import functools
import os
import pdb
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, TextIO

from ezpz.cluster.identity import candidates
from ezpz.cluster.launchers import FEED_EVERY_RANK
from ezpz.common.messages import say
from ezpz.distributed.ranks import get_hostname, get_rank, get_world_size


class DistributedPdb(pdb.Pdb):
    """A Pdb that reads the real input, also where multiprocessing has closed sys.stdin."""

    def interaction(self, *args: Any, **kwargs: Any) -> None:
        before, sys.stdin = sys.stdin, _real_stdin()
        try:
            super().interaction(*args, **kwargs)
        finally:
            sys.stdin = before


ForkedPdb = DistributedPdb


def breakpoint(rank: int = 0) -> None:
    """Stop `rank` in the debugger, while the others wait. Every rank must call it.

    Where no input can reach that rank, it prints its stack and what to do, and all go on.
    """
    from ezpz.distributed.collectives import barrier, group_size

    group_size(None, rank)
    if get_rank() != rank:
        barrier()
    elif _input_arrives(rank):
        say(f"rank {rank} of {get_world_size()} on {get_hostname()} is at a breakpoint; c goes on")
        _RankPdb(release_others=barrier).set_trace(sys._getframe(1))
    else:
        _explain(sys._getframe(1))
        barrier()


class _RankPdb(DistributedPdb):
    def __init__(self, release_others: Callable[[], None]) -> None:
        super().__init__(nosigint=True)  # Ctrl-C must go on ending the whole launch
        self.release_others: Callable[[], None] | None = release_others

    def interaction(self, *args: Any, **kwargs: Any) -> None:
        super().interaction(*args, **kwargs)
        # Before the first step, which may be a collective that needs the others.
        release, self.release_others = self.release_others, None
        if release:
            release()

    def do_EOF(self, arg: str) -> bool | None:
        self.message("")
        _explain(self.curframe)
        return self.do_continue(arg)


@functools.cache
def _real_stdin() -> TextIO:
    """Open standard input once, so that commands that were typed ahead are not lost."""
    return open(0, closefd=False)


def _input_arrives(rank: int) -> bool:
    if "EZPZ_STDIN_RANK" in os.environ:
        return os.environ["EZPZ_STDIN_RANK"] == str(rank)
    return rank == 0 or all(each.launcher in FEED_EVERY_RANK for each in candidates(os.environ))


def _explain(frame: FrameType | None) -> None:
    say(
        f"no input reaches the breakpoint of rank {get_rank()} on {get_hostname()}, "
        f"so the program goes on. It is at:\n{''.join(traceback.format_stack(frame))}"
        f"  fix: in an interactive job, run: ezpz_launch --stdin-rank {get_rank()} python ..."
    )
