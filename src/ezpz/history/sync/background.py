"""The one thread in each process that sends, merges and writes History's records."""

import atexit
import functools
import math
import multiprocessing.util
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection

from ezpz.common.text import listing, name_ranks
from ezpz.history.storage.folder import MetricsFolder
from ezpz.history.sync import messages
from ezpz.history.sync.collector import Collector
from ezpz.history.sync.peers import DEAD_AFTER, IDLE_AFTER
from ezpz.history.sync.recorder import Recorder
from ezpz.history.sync.sender import Sender
from ezpz.history.sync.store_channel import StoreChannel
from ezpz.history.warn import inform, warn

# The longest that rank 0 waits for ranks that go on updating, in `finalize` and at its end.
MAX_WAIT = 60.0
# Seconds, beyond those that messages take, before a wait is announced.
ANNOUNCE_AFTER = 2.0
# Seconds of updates without a process group, after which the ranks open a store themselves.
OWN_STORE_AFTER = 0.5
# Seconds between rounds while a rank has more records than fit in one message.
SHORT_PAUSE = 0.02


class Background:
    def __init__(self) -> None:
        self.channel = StoreChannel()
        self.lock = threading.RLock()  # held while the thread works
        self._recorders: dict[str, Recorder] = {}
        self._made_at: Counter[str] = Counter()
        self._first_update = math.inf
        self._sender = Sender(self.channel)
        self._collector = Collector(self.channel, self._recorders)
        self._pid = os.getpid()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ezpz-history", daemon=True)
        self._thread.start()
        # A child of multiprocessing runs these finalizers, and not atexit's handlers.
        multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    def add(self, site: str, folder: MetricsFolder, shared: bool) -> Recorder:
        if shared and self.channel.world_size > 1:
            import torch.distributed  # noqa: F401  # it cannot be imported while Python exits

        self._made_at[site] += 1
        name = site if self._made_at[site] == 1 else f"{site}#{self._made_at[site]}"
        self._recorders[name] = Recorder(name, folder, shared)
        self.register_exit_handler()
        return self._recorders[name]

    def register_exit_handler(self) -> None:
        """Register `close` anew, so that it runs before the exit handlers of W&B and torch."""
        atexit.unregister(self.close)
        atexit.register(self.close)

    def hosts(self) -> dict[int, str]:
        return {rank: peer.host for rank, peer in self._collector.peers.items() if peer.host}

    def _shared(self) -> list[Recorder]:
        return [recorder for recorder in list(self._recorders.values()) if recorder.shared]

    def _run(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            due = time.monotonic() + self.channel.interval / (2 if self.channel.rank == 0 else 1)
            pause = SHORT_PAUSE if self._work() else due - time.monotonic()
        if self.channel.rank != 0:
            self._send_the_rest()

    def _work(self, ending: bool = False, finish: Collection[Recorder] = ()) -> bool:
        """Send or collect once. Return whether the next round should follow at once."""
        with self.lock:
            shared, now = self._shared(), time.monotonic()
            if any(recorder.queue for recorder in shared):
                self._first_update = min(self._first_update, now)
            if shared:
                self.channel.connect(
                    without_group=ending or now > self._first_update + OWN_STORE_AFTER
                )
            if self.channel.rank == 0:
                return self._collector.collect(finish)
            return self._sender.send(shared, ending)

    def _handover_limit(self) -> float:
        """Return how long an ending rank waits for rank 0 to take a message."""
        return 2 * self.channel.interval + (0 if _is_failing() else IDLE_AFTER)

    def _send_the_rest(self) -> None:
        sender, left, deadline = self._sender, -1, math.inf
        while self._shared() and time.monotonic() < deadline:
            self._work(ending=True)
            if sender.done:
                break
            if len(sender.backlog) != left:
                left, deadline = len(sender.backlog), time.monotonic() + self._handover_limit()
            time.sleep(self.channel.interval / 5)
        if sender.has_records and not _is_failing():
            warn(
                f"rank 0 did not take the last records of rank {self.channel.rank}: it has no "
                "History, or has ended (a barrier on every rank prevents that)"
            )

    def finish(self, recorder: Recorder) -> list[str]:
        """On rank 0, write all that the ranks have for one History. Return any warnings."""
        gaps = self._wait(recorder.name, IDLE_AFTER, MAX_WAIT) if recorder.shared else []
        with self.lock:
            self._work(finish=[recorder])
            return _warnings("the statistics are incomplete", gaps, [recorder])

    def _announce_after(self) -> float:
        return ANNOUNCE_AFTER + 3 * self.channel.interval

    def _wait(self, history: str | None, idle_after: float, limit: float) -> list[str]:
        """Wait for the last records of one History, or of all. Return what is missing."""
        if self.channel.world_size == 1:
            return []
        with self.lock:
            self._work(ending=limit > 0)
            wait = self._collector.peers.begin_wait(history, idle_after, 2 * self.channel.interval)
        announced = False
        while self.channel.store and (working := wait.working()) and wait.seconds() < limit:
            if wait.seconds() > self._announce_after() and not announced:
                inform(f"waiting for the last records of {name_ranks(working)}, up to {limit:g} s")
                announced = True
            time.sleep(self.channel.interval / 5)
            self._work()
        if not self.channel.store:
            return [f"rank 0 cannot reach the other ranks ({self.channel.failure_reason})"]
        return wait.gaps()

    def close(self) -> None:
        if self._stop.is_set() or os.getpid() != self._pid:
            return
        self.channel.look_for_group()
        self._stop.set()
        self._thread.join(self._handover_limit() if _is_failing() else self._announce_after())
        if self._thread.is_alive() and not _is_failing():
            inform(
                f"rank {self.channel.rank} is handing over its last records, up to {MAX_WAIT:g} s"
            )
            self._thread.join(MAX_WAIT)
        if self._thread.is_alive() or self.channel.rank != 0:
            return
        # The store goes with this process, so it stays a while for ranks that are still updating.
        shared = self._shared()
        gaps = self._wait(None, DEAD_AFTER, 0 if _is_failing() else MAX_WAIT) if shared else []
        self._work(finish=list(self._recorders.values()))
        if not _is_failing() and (unfinalized := [each for each in shared if not each.finalized]):
            for note in _warnings("the log is incomplete", gaps, unfinalized):
                warn(note)
        if unmatched := self._collector.unmatched():
            warn(
                f"rank 0 has no History like that of {', '.join(unmatched)}, which is not recorded"
            )
        if alive := self._collector.peers.alive(2 * self.channel.interval):
            # Otherwise torch would log a stack trace on each of them, when the store goes.
            self.channel.put(alive, messages.CLOSED)
            time.sleep(1.5 * self.channel.interval)


def _warnings(incomplete: str, gaps: list[str], recorders: Collection[Recorder]) -> list[str]:
    """Word the gaps, if there are any; or else name the metrics that may be mismatched."""
    if gaps:
        return [f"{incomplete}: {'; '.join(gaps)}"]
    names = [repr(name) for recorder in recorders for name in recorder.merger.possibly_mismatched()]
    note = (
        f"the steps of {listing(names)} may be mismatched: ranks "
        "gave them unequally often, which is safe only if some stopped early (pass step= on every "
        "rank, and give an evaluation's metrics names of their own)"
    )
    return [note] if names else []


def _is_failing() -> bool:
    """Tell whether Python is ending with an uncaught exception."""
    return hasattr(sys, "last_value")


@functools.cache
def background(pid: int) -> Background:
    """Return this process's Background. A forked child needs its own, as threads do not fork."""
    return Background()
