"""The one thread in each process that does all of History's talking and writing."""

import atexit
import functools
import itertools
import multiprocessing.util
import os
import sys
import threading
import time
from collections import Counter
from typing import Any

from ezpz.cluster.identity import identity
from ezpz.history import mailbox, messages
from ezpz.history.collector import PATIENCE, Collector
from ezpz.history.output import Output
from ezpz.history.recorder import Recorder
from ezpz.history.sender import Sender, main_thread_is_in_a_collective
from ezpz.history.warn import warn

# The longest that `finalize` waits for ranks that go on updating.
MAX_WAIT = 60.0
# Seconds of updates without a process group, after which rank 0 hosts the store itself.
HOST_AFTER = 1.0
HURRIED = 0.02


def interval(world_size: int) -> float:
    """Seconds between a rank's messages: rank 0 gets at most 4,096 a second."""
    return 0.25 if world_size <= 64 else max(1.0, world_size / 4096)


class Background:
    def __init__(self) -> None:
        self.rank, self.world_size = identity()[:2]
        self.lock = threading.RLock()  # held while the thread works
        self.has_group = False
        self._recorders: dict[str, Recorder] = {}
        self._made_at: Counter[str] = Counter()
        self._group_store: Any = None  # kept, so that the server outlives the group
        self._store: Any = None
        self._broken = False
        self._first_update: float | None = None
        self._role: Collector | Sender | None = None
        self._pid = os.getpid()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ezpz-history", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        # Children that multiprocessing forks run these, and not atexit's.
        multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    def add(self, site: str, output: Output, shared: bool) -> Recorder:
        self.look_for_group()
        if shared and self.world_size > 1:
            import torch.distributed  # noqa: F401  # too late for that while Python exits

        self._made_at[site] += 1
        name = site if self._made_at[site] == 1 else f"{site}#{self._made_at[site]}"
        self._recorders[name] = Recorder(name, output, shared)
        return self._recorders[name]

    def look_for_group(self) -> None:
        if not self.has_group and (group := mailbox.default_group()):
            self.rank, self.world_size, self._group_store = group
            self.has_group = True

    def hosts(self) -> dict[int, str]:
        peers = self._role.peers if isinstance(self._role, Collector) else {}
        return {rank: peer.host for rank, peer in peers.items() if peer.host}

    def _run(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            started = time.monotonic()
            hurried = self._work()
            pause = HURRIED if hurried else interval(self.world_size) + started - time.monotonic()
        if self.rank != 0:
            self._send_the_rest()

    def _work(self, waiting: bool = False, everything: bool = False) -> bool:
        """One round. Returns whether the next should follow at once."""
        with self.lock:
            self.look_for_group()
            role = self._current_role()
            try:
                self._connect(waiting)
                if isinstance(role, Collector):
                    return self._collect(role, everything)
                return self._send(role, waiting)
            except RuntimeError as error:  # torch's errors
                self._store, self._broken = None, True
                if isinstance(role, Collector):
                    role.inbox = None
                    cause = str(error).partition("\n")[0]
                    warn(f"only rank 0 is recorded from here on: the job's store failed ({cause})")
                return False

    def _current_role(self) -> Collector | Sender:
        """Rank and size may change until there is a group, as under `mp.spawn`."""
        role = self._role
        if self.rank != 0 and not (isinstance(role, Sender) and role.rank == self.rank):
            role = Sender(self.rank)
        if self.rank == 0 and getattr(role, "world_size", 0) != self.world_size:
            role = Collector(self.world_size, self._recorders)
        assert role
        self._role = role
        return role

    def _shared(self) -> list[Recorder]:
        return [recorder for recorder in list(self._recorders.values()) if recorder.shared]

    def _connect(self, waiting: bool) -> None:
        if self._store is not None or self._broken or self.world_size == 1 or not self._shared():
            return
        now = time.monotonic()
        if self._first_update is None and any(recorder.queue for recorder in self._shared()):
            self._first_update = now
        may_host = waiting or now > (self._first_update or now) + HOST_AFTER
        self._store = mailbox.connect(self.rank, self._group_store, may_host)

    def _collect(self, collector: Collector, everything: bool) -> bool:
        if self._store is not None and not collector.inbox:
            collector.inbox = mailbox.Inbox(self._store, self.world_size)
        collector.collect(everything)
        return collector.hurried

    def _send(self, sender: Sender, ending: bool) -> bool:
        shared = self._shared()
        if ending:
            state = messages.ENDED
        elif all(recorder.finalized for recorder in shared) or main_thread_is_in_a_collective():
            state = messages.WAITING
        else:
            state = messages.BUSY
        sender.done |= self._broken
        sender.gather(shared)  # after the state: an update in between must not be missed
        if self._store is None or sender.done:
            return False
        sender.send(self._store, state)
        return len(sender.backlog) > 1000

    def _send_the_rest(self) -> None:
        sender = self._current_role()
        assert isinstance(sender, Sender)
        left, deadline = -1, 0.0
        while self._shared() and not sender.done:
            self._work(waiting=True)
            if len(sender.backlog) != left:
                left, deadline = len(sender.backlog), time.monotonic() + self._patience()
            if time.monotonic() > deadline:
                if sender.has_records:
                    warn(f"rank 0 did not take the last records of rank {self.rank}")
                return
            time.sleep(interval(self.world_size) / 5)

    def _patience(self) -> float:
        """How long an ending rank waits for rank 0 to take a message."""
        failed = hasattr(sys, "last_value")
        return 2 * interval(self.world_size) + (0 if failed else PATIENCE)

    def settle(self, limit: float = MAX_WAIT) -> list[str]:
        """On rank 0, wait until the others have sent what they have. Returns what is missing."""
        since, pause = time.monotonic(), interval(self.world_size)
        with self.lock:
            self._work(waiting=limit > 0)
            collector = self._role
            assert isinstance(collector, Collector)
            collector.begin_waiting()
        working, silent = collector.unsettled(since, 2 * pause)
        while collector.inbox and working and time.monotonic() < since + limit:
            time.sleep(pause / 5)
            self._work()
            working, silent = collector.unsettled(since, 2 * pause)
        self._work(everything=True)
        if not collector.inbox:
            return ["there is no store to reach the other ranks by"] if collector.peers else []
        unknown = [rank for rank in silent if not collector.peers[rank].heard]
        gaps = {
            "stopped answering, and may have died": sorted({*silent} - {*unknown}),
            "sent nothing (no History there, or an early death)": unknown,
            f"had not finished after {limit:g} s": working,
        }
        return [f"{_ranks(ranks)} {what}" for what, ranks in gaps.items() if ranks] + [
            f"rank 0 has no History like that of {name}" for name in collector.strays()
        ]

    def flush(self) -> list[str]:
        """On rank 0, write everything at hand."""
        self._work(everything=True)
        return []

    def close(self) -> None:
        if self._stop.is_set() or os.getpid() != self._pid:
            return
        self.look_for_group()
        self._stop.set()
        self._thread.join(self._patience() + (MAX_WAIT if self.rank else 0))
        if self._thread.is_alive() or not isinstance(collector := self._current_role(), Collector):
            return
        # The store goes with this process, so it stays while other ranks are still updating.
        self.settle(0 if hasattr(sys, "last_value") else float("inf"))
        alive = [
            rank
            for rank, peer in collector.peers.items()
            if peer.state != messages.ENDED and peer.heard > time.monotonic() - PATIENCE / 2
        ]
        if alive and collector.inbox:
            collector.inbox.close(alive)
            time.sleep(1.5 * interval(self.world_size))


def _ranks(ranks: list[int]) -> str:
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    ]
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(spans[:20])}{', ...' * (len(spans) > 20)}"


@functools.cache
def background(pid: int) -> Background:
    """One for each process: threads do not survive a fork."""
    return Background()
