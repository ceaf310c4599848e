"""The background work of every rank but 0: batch the records, and hand them over."""

import socket
import sys
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

from ezpz.history import mailbox, messages
from ezpz.history.recorder import Recorder
from ezpz.history.steps import Record
from ezpz.history.warn import warn

MAX_BACKLOG = 1_000_000


class Sender:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.backlog: deque[tuple[str, Record]] = deque(maxlen=MAX_BACKLOG)
        self.done = False  # rank 0 has our last words, or will take no more
        self._host = socket.gethostname()
        self._serial = 0
        self._unsent = b""

    @property
    def has_records(self) -> bool:
        return bool(self.backlog or self._unsent)

    def gather(self, recorders: Iterable[Recorder]) -> None:
        for recorder in recorders:
            self.backlog.extend((recorder.name, record) for record, _ in recorder.drain())
        if self.done:
            self.backlog.clear()
        elif len(self.backlog) == MAX_BACKLOG:
            warn(f"rank 0 takes no records from rank {self.rank}, which now drops its oldest")

    def send(self, store: Any, state: str) -> None:
        """Offer records if there are any, and otherwise the state, as a sign of life."""
        self._serial += 1
        message = self._unsent
        if not message:
            said = messages.UPDATING if self.backlog else state
            message = messages.encode(self._serial, said, self._host, self.backlog)
            if len(message) > messages.MAX_BYTES:
                warn(f"an update of rank {self.rank} is left out: it has too many metrics")
                return
            self._unsent = message if said == messages.UPDATING else b""
        found = mailbox.offer(store, self.rank, message)
        if found == mailbox.CLOSED:
            self.done = True
        elif found == message:
            self.done = state == messages.ENDED and not self._unsent
            self._unsent = b""


def main_thread_is_in_a_collective() -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    module = frame.f_globals.get("__name__", "") if frame else ""
    return bool(module.startswith(("torch.distributed.distributed_c10d", "ezpz.distributed")))
