"""Stopping every rank at the same step, while there is still time to save."""

import contextlib
import os
import signal
import threading
import time
from collections import deque
from datetime import timedelta
from types import FrameType
from typing import Any

from ezpz.cluster import unfinished
from ezpz.cluster.agent_link import agent_pipe, tell_agent
from ezpz.cluster.job_end import JobEnd
from ezpz.distributed.ranks import place

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
RECENT_STEPS = 8
# A vote is this, or else the seconds by which the job's end has moved.
STOP = 1 << 30
MOST_ASKING = 64  # of ranks that are in no group; thousands must not ask the scheduler at once
LAST_VOTE_TIMEOUT = timedelta(seconds=5)

_end = JobEnd()
_warned = False
_vote: "_Vote | None" = None


def time_left() -> float | None:
    """Return seconds until the job's time limit; None if it has none, or the end is not known."""
    return _end.seconds_left(may_ask=place().rank == 0)


def should_stop(margin: float = 60.0) -> bool:
    """Tell whether to save and stop. Every rank must call it once a step, and all agree.

    It turns true, and stays so, after any rank got USR1, USR2 or TERM, or once going on would leave
    less than `margin` seconds of the job. From the first call on, those signals no longer end
    the process; the program's own handlers still run.
    """
    global _vote
    _listen()
    if _vote is None or _vote.world is not _vote.dist.group.WORLD:
        _vote = _Vote()
    if margin != _vote.margin:
        _vote.margin = margin
        tell_agent("margin", margin)  # so that the launch leaves it that long
    had_stopped = _vote.stop
    if _vote.cast(margin) and not had_stopped:
        tell_agent("stopping")  # so that the launch is not taken for finished
        if agent_pipe() is None and (_vote.alone or _vote.dist.get_rank() == 0):
            unfinished.mark(unfinished.STOPPED)
    return _vote.stop


class _Vote:
    """An all-reduce that is started in one call and read in the next, so that nobody waits."""

    def __init__(self) -> None:
        import torch
        import torch.distributed as dist

        from ezpz.distributed.callbacks import before_cleanup
        from ezpz.distributed.collectives import group_size, wire_device

        self.dist, self.world, self.alone = dist, dist.group.WORLD, group_size(None) == 1
        device = torch.device("cpu") if self.alone else wire_device(None, torch.device("cpu"))
        # On a stream of its own, reading the result does not wait for the step's kernels.
        self.module = torch.get_device_module(device)
        self.stream = self.module.Stream()
        with self.module.stream(self.stream):
            self.flag = torch.zeros(1, dtype=torch.int32, device=device)
        self.pending: Any = None
        self.stop = False
        self.may_ask = place().rank < MOST_ASKING if self.alone else dist.get_rank() == 0
        self.agreed = 0
        self.margin = 0.0
        self.last_call = time.monotonic()
        self.steps = deque([0.0], maxlen=RECENT_STEPS)
        before_cleanup(_end_vote)

    def cast(self, margin: float) -> bool:
        now = time.monotonic()
        self.steps.append(now - self.last_call)
        # Not the longest, which may be the start-up or a suspension.
        step, self.last_call = sorted(self.steps)[-2], now
        wants_to_stop = self.stop or _warned or self._is_out_of_time(margin + 2 * step)
        if self.alone or self.stop:
            self.stop = wants_to_stop
            return self.stop
        with self.module.stream(self.stream):
            if self.pending is not None:
                self.pending.wait()
                self.agreed = int(self.flag.item())
                self.stop = self.agreed == STOP
            if not self.stop:
                _end.moved = _end.moved if self.may_ask else self.agreed
                if (vote := STOP if wants_to_stop else _end.moved) > self.agreed:
                    self.flag.fill_(vote)
                self.pending = self.dist.all_reduce(self.flag, self.dist.ReduceOp.MAX, None, True)
        return self.stop

    def _is_out_of_time(self, needed: float) -> bool:
        """Tell whether less is left than `needed`, which includes a step each to vote and read."""
        if not (self.alone or self.may_ask) and _end.may_move:  # rank 0 knows better
            return False
        left = _end.seconds_left(self.may_ask, needed)
        return left is not None and left < needed


class _Listener:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global _warned
        _warned = True
        if callable(self.previous):
            self.previous(number, frame)


def _listen() -> None:
    """Wrap the signals' handlers. This runs at every step, as the program may set new ones."""
    for number in STOP_SIGNALS:
        handler = signal.getsignal(number)  # None for one that was set from C
        if handler is not None and not isinstance(handler, _Listener) and _is_main_thread():
            signal.signal(number, _Listener(handler))


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _end_vote() -> None:
    """Finish the last all-reduce, and let TERM end the process again."""
    global _vote
    vote, _vote = _vote, None
    _release_term()
    if vote and vote.pending is not None and vote.flag.is_cpu:
        # A gloo collective that finishes while Python exits aborts the process.
        with contextlib.suppress(RuntimeError):
            vote.pending.wait(LAST_VOTE_TIMEOUT)


def _release_term() -> None:
    handler = signal.getsignal(signal.SIGTERM)
    if isinstance(handler, _Listener) and _is_main_thread():
        signal.signal(signal.SIGTERM, handler.previous)


os.register_at_fork(after_in_child=_release_term)  # pools end their workers with TERM
