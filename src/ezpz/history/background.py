"""The one thread in each process that does all of History's talking and writing."""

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

from ezpz.history import messages
from ezpz.history.collector import Collector
from ezpz.history.mailbox import Link
from ezpz.history.output import Output
from ezpz.history.peers import PATIENCE, SILENCE, named
from ezpz.history.recorder import Recorder
from ezpz.history.sender import Sender
from ezpz.history.warn import tell, warn

# The longest that rank 0 waits for ranks that go on updating, in `finalize` and at its end.
MAX_WAIT = 60.0
# Seconds, beyond those that messages take, before a wait is announced.
QUIET = 2.0
# Seconds of updates without a process group, after which the ranks meet without one.
MEET_AFTER = 0.5
# Seconds between rounds while one message cannot hold what a rank has.
HURRIED = 0.02


class Background:
    def __init__(self) -> None:
        self.link = Link()
        self.lock = threading.RLock()  # held while the thread works
        self._recorders: dict[str, Recorder] = {}
        self._made_at: Counter[str] = Counter()
        self._first_update = math.inf
        self._sender = Sender(self.link)
        self._collector = Collector(self.link, self._recorders)
        self._pid = os.getpid()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ezpz-history", daemon=True)
        self._thread.start()
        # Children that multiprocessing forks run these, and not atexit's.
        multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    def add(self, site: str, output: Output, shared: bool) -> Recorder:
        if shared and self.link.world_size > 1:
            import torch.distributed  # noqa: F401  # too late for that while Python exits

        self._made_at[site] += 1
        name = site if self._made_at[site] == 1 else f"{site}#{self._made_at[site]}"
        self._recorders[name] = Recorder(name, output, shared)
        self.close_first()
        return self._recorders[name]

    def close_first(self) -> None:
        """At exit, come before whatever has been set up so far: W&B, and the process group."""
        atexit.unregister(self.close)
        atexit.register(self.close)

    def hosts(self) -> dict[int, str]:
        return {rank: peer.host for rank, peer in self._collector.peers.items() if peer.host}

    def _shared(self) -> list[Recorder]:
        return [recorder for recorder in list(self._recorders.values()) if recorder.shared]

    def _run(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            due = time.monotonic() + self.link.interval / (1 if self.link.rank else 2)
            pause = HURRIED if self._work() else due - time.monotonic()
        if self.link.rank != 0:
            self._send_the_rest()

    def _work(self, ending: bool = False, finish: Collection[Recorder] = ()) -> bool:
        """One round. Returns whether the next should follow at once."""
        with self.lock:
            shared, now = self._shared(), time.monotonic()
            if any(recorder.queue for recorder in shared):
                self._first_update = min(self._first_update, now)
            if shared:
                self.link.connect(without_group=ending or now > self._first_update + MEET_AFTER)
            if self.link.rank == 0:
                return self._collector.collect(finish)
            return self._sender.send(shared, ending)

    def _patience(self) -> float:
        """How long an ending rank waits for rank 0 to take a message."""
        return 2 * self.link.interval + (0 if _is_failing() else PATIENCE)

    def _send_the_rest(self) -> None:
        sender, left, deadline = self._sender, -1, math.inf
        while self._shared() and time.monotonic() < deadline:
            self._work(ending=True)
            if sender.done:
                break
            if len(sender.backlog) != left:
                left, deadline = len(sender.backlog), time.monotonic() + self._patience()
            time.sleep(self.link.interval / 5)
        if sender.has_records and not _is_failing():
            warn(
                f"rank 0 did not take the last records of rank {self.link.rank}: it has no "
                "History, or has ended (a barrier on every rank prevents that)"
            )

    def finish(self, recorder: Recorder) -> list[str]:
        """On rank 0, write all that the ranks have for one History. Returns any warnings."""
        gaps = self._wait(recorder.name, PATIENCE, MAX_WAIT) if recorder.shared else []
        with self.lock:
            self._work(finish=[recorder])
            doubts = _doubts([recorder])
        return [f"the statistics are incomplete: {'; '.join(gaps)}"] if gaps else doubts

    def _quiet(self) -> float:
        return QUIET + 3 * self.link.interval

    def _wait(self, history: str | None, patience: float, limit: float) -> list[str]:
        if self.link.world_size == 1:
            return []
        with self.lock:
            self._work(ending=limit > 0)
            wait = self._collector.peers.begin_wait(history, patience, 2 * self.link.interval)
        announced = False
        while self.link.store and (working := wait.working()) and wait.seconds() < limit:
            if wait.seconds() > self._quiet() and not announced:
                tell(f"waiting for the last records of {named(working)}, up to {limit:g} s")
                announced = True
            time.sleep(self.link.interval / 5)
            self._work()
        if not self.link.store:
            return [f"rank 0 cannot reach the other ranks ({self.link.trouble})"]
        return wait.gaps()

    def close(self) -> None:
        if self._stop.is_set() or os.getpid() != self._pid:
            return
        self.link.look_for_group()
        self._stop.set()
        self._thread.join(self._patience() if _is_failing() else self._quiet())
        if self._thread.is_alive() and not _is_failing():
            tell(f"rank {self.link.rank} is handing over its last records, up to {MAX_WAIT:g} s")
            self._thread.join(MAX_WAIT)
        if self._thread.is_alive() or self.link.rank != 0:
            return
        # The store goes with this process, so it stays a while for ranks that are still updating.
        shared = self._shared()
        gaps = self._wait(None, SILENCE, 0 if _is_failing() else MAX_WAIT) if shared else []
        self._work(finish=list(self._recorders.values()))
        if not _is_failing() and (untold := [each for each in shared if not each.finalized]):
            for note in [f"the log is incomplete: {'; '.join(gaps)}"] if gaps else _doubts(untold):
                warn(note)
        if strays := self._collector.strays():
            warn(f"rank 0 has no History like that of {', '.join(strays)}, which is not recorded")
        if alive := self._collector.peers.alive():
            # Else torch would log a stack trace on each of them, when the store goes.
            self.link.put(alive, messages.CLOSED)
            time.sleep(1.5 * self.link.interval)


def _doubts(recorders: Collection[Recorder]) -> list[str]:
    names = [repr(name) for recorder in recorders for name in recorder.merger.doubtful()]
    note = (
        f"the steps of {', '.join(names[:5])}{', ...' * (len(names) > 5)} may be mismatched: ranks "
        "gave them unequally often, which is safe only if some stopped early (pass step= on every "
        "rank, and give an evaluation's metrics names of their own)"
    )
    return [note] if names else []


def _is_failing() -> bool:
    """Whether Python is ending with an uncaught exception."""
    return hasattr(sys, "last_value")


@functools.cache
def background(pid: int) -> Background:
    """One for each process: threads do not survive a fork."""
    return Background()
