"""The background work of every rank but 0: batch the records, and hand them over."""

import socket
import sys
import threading
from collections import deque
from collections.abc import Sequence

from ezpz.history import messages
from ezpz.history.mailbox import Link
from ezpz.history.recorder import Recorder
from ezpz.history.steps import Record
from ezpz.history.warn import warn

MAX_BACKLOG = 1_000_000


class Sender:
    def __init__(self, link: Link) -> None:
        self.backlog: deque[tuple[str, Record]] = deque(maxlen=MAX_BACKLOG)
        self._link = link
        self._over = False  # rank 0 has our last words, or will take no more
        self._host = socket.gethostname()
        self._serial = 0
        self._unsent = b""

    @property
    def done(self) -> bool:
        return self._over or self._link.broken

    @property
    def has_records(self) -> bool:
        return bool(self.backlog or self._unsent)

    def send(self, recorders: Sequence[Recorder], ending: bool) -> bool:
        """Offer records, or else a sign of life. Returns whether many more wait."""
        # The state comes first, so that it cannot hide an update made in between.
        idle = messages.WAITING if _main_thread_is_in_a_collective() else messages.BUSY
        finalized = [recorder.name for recorder in recorders if recorder.finalized]
        for recorder in recorders:
            self.backlog.extend((recorder.name, record) for record, _ in recorder.drain())
        if self.done:
            self.backlog.clear()
        elif len(self.backlog) == MAX_BACKLOG:
            warn(f"rank 0 takes no records from rank {self._link.rank}, which drops its oldest")
        if self.done or not self._link.store:
            return False

        message = self._unsent or self._compose(messages.ENDED if ending else idle, finalized)
        found = self._link.offer(message)
        self._over = found == messages.CLOSED or (found == message and ending and not self._unsent)
        if found == message:
            self._unsent = b""
        return len(self.backlog) > 1000

    def _compose(self, idle: str, finalized: list[str]) -> bytes:
        self._serial += 1  # no two messages are alike, so the store's answer is never in doubt
        state = messages.UPDATING if self.backlog else idle
        records = messages.batch(self.backlog)
        finalized = [] if self.backlog else finalized[-messages.MAX_FINALIZED :]
        message = messages.encode(self._serial, state, self._host, finalized, records)
        if len(message) > messages.MAX_BYTES:
            warn(f"updates of rank {self._link.rank} are left out: one has too many metrics")
            message = messages.encode(self._serial, state, self._host, [], ([], []))
        self._unsent = message if state == messages.UPDATING else b""
        return message


def _main_thread_is_in_a_collective() -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    module = frame.f_globals.get("__name__", "") if frame else ""
    return bool(module.startswith(("torch.distributed.distributed_c10d", "ezpz.distributed")))
