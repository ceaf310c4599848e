"""The background work of every rank but 0: batch the records, and hand them over."""

import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence

from ezpz.history.sync import messages
from ezpz.history.sync.recorder import Recorder
from ezpz.history.sync.steps import Record
from ezpz.history.sync.store_channel import StoreChannel
from ezpz.history.warn import warn

MAX_BACKLOG = 1_000_000
# A main thread that is in one of these modules waits for other ranks.
COLLECTIVES = ("torch.distributed.distributed_c10d", "ezpz.distributed")
# These compute too, so a process in them waits for others only if it hardly uses a core.
MAY_WAIT = ("torch.distributed", "torch.autograd", "torch.nn.parallel")
IDLE_CORES = 0.05


class Sender:
    def __init__(self, channel: StoreChannel) -> None:
        self.backlog: deque[tuple[str, Record]] = deque(maxlen=MAX_BACKLOG)
        self._channel = channel
        self._over = False  # rank 0 has our last message, or will take no more
        self._host = socket.gethostname()
        self._serial = 0
        self._unsent = b""
        self._sent = b""  # the last message with records
        self._untaken = self._dropped = False
        self._clocks = time.monotonic(), time.process_time()

    @property
    def done(self) -> bool:
        return self._over or self._channel.broken

    @property
    def has_records(self) -> bool:
        return bool(self.backlog or self._unsent or self._dropped or self._untaken)

    def send(self, recorders: Sequence[Recorder], ending: bool) -> bool:
        """Offer records, or else a heartbeat. Return whether many more wait."""
        # Read the state before the queues, so that it cannot hide an update made in between.
        idle = messages.WAITING if self._waits_for_others() else messages.BUSY
        finalized: messages.Finalized = [each.name for each in recorders if each.finalized]
        if len(finalized) == len(recorders):
            finalized.append(None)
        for recorder in recorders:
            self.backlog.extend((recorder.name, record) for record, _ in recorder.drain())
        if self.done:
            self._dropped |= bool(self.backlog)
            self.backlog.clear()
        elif len(self.backlog) == MAX_BACKLOG:
            warn(f"rank 0 takes no records from rank {self._channel.rank}, which drops its oldest")
        if self.done or not self._channel.store:
            return False

        message = self._unsent or self._compose(messages.ENDED if ending else idle, finalized)
        found = self._channel.offer(message)
        self._over = found == messages.CLOSED or (found == message and ending and not self._unsent)
        if found == self._unsent:
            self._sent, self._unsent = found, b""
        self._untaken = bool(found) and found == self._sent
        return len(self.backlog) > 1000

    def _compose(self, idle: str, finalized: messages.Finalized) -> bytes:
        # Make each message unique. The store answers with what the key holds, and that must tell
        # this message from the one before.
        self._serial += 1
        state = messages.UPDATING if self.backlog else idle
        records = messages.batch(self.backlog)
        finalized = [] if self.backlog else finalized[-messages.MAX_FINALIZED :]
        message = messages.encode(self._serial, state, self._host, finalized, records)
        if len(message) > messages.MAX_BYTES:
            warn(f"updates of rank {self._channel.rank} are left out: one has too many metrics")
            message = messages.encode(self._serial, state, self._host, [], ([], []))
        self._unsent = message if state == messages.UPDATING else b""
        return message

    def _waits_for_others(self) -> bool:
        (then, used), self._clocks = self._clocks, (time.monotonic(), time.process_time())
        is_idle = self._clocks[1] - used < IDLE_CORES * (self._clocks[0] - then)
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        module = str(frame and frame.f_globals.get("__name__"))
        return module.startswith(COLLECTIVES) or (is_idle and module.startswith(MAY_WAIT))
