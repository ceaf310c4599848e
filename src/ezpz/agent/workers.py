"""The ranks that a project's own launcher starts, in one of ours. torchrun calls them workers.

They are only watched, as their launcher decides what follows from a failure. Their probes connect
to us, and so does the launcher's, to tell how each ended (`probe/ezpz_probe/launchers.py`).
"""

import contextlib
import os
import re
import signal
import socket
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable

from ezpz.agent.family import Family
from ezpz.agent.link import NEVER
from ezpz.agent.probe import Note, ProbeSocket
from ezpz.agent.reporter import Reporter
from ezpz.common.processes import lineage
from ezpz.protocol import messages
from ezpz.protocol.messages import Event

READ_SIZE = 1 << 16
# A worker whose launcher has not told of its end by then was ended by that launcher.
REAPING_TAKES = 5.0
# torch puts this before a rank's tracebacks and logs.
_RANKS_LINE = rb"(?m)^.{0,20}?\[rank(?!%d\])\d+\]:.*\n?"


class Worker:
    def __init__(self, reporter: Reporter, pid: int, local_rank: int, family: Family) -> None:
        self.reporter, self.pid, self.local_rank, self._family = reporter, pid, local_rank, family
        self.lineage = {process.pid for process in lineage(pid)}  # a script may have started it
        self.status: int | None = None
        self.stopped = False
        self.gone_at = NEVER

    def is_python(self) -> bool:
        return True

    def programs(self) -> list[int]:
        return [self.pid] if self.status is None and self._family.has(self.pid) else []

    def read(self) -> bool:
        descriptor = self.reporter.probe.descriptor
        if descriptor < 0 or (data := _read(descriptor)) is None:
            return False
        self.reporter.on_probe(data, self)
        if not data:
            os.close(descriptor)
            self.gone_at = time.monotonic() + REAPING_TAKES
        return bool(data)

    def end(self, status: int, stopped: bool) -> None:
        while self.read():
            pass
        self.status, self.stopped = status, self.stopped or stopped
        self.reporter.on_exit(status, self)
        if self.reporter.probe.descriptor >= 0:  # its own children may hold the other end
            os.close(self.reporter.probe.descriptor)
            self.reporter.probe.descriptor = -1


class Workers:
    def __init__(self, task: Reporter, family: Family, send: Callable[[Event], None]) -> None:
        self._task, self._family, self._send = task, family, send
        self.running: list[Worker] = []
        self.are_stopped = False
        self.name = ""  # of the socket. Only Linux has names that need no file.
        self._listener: socket.socket | None = None
        self._callers: dict[int, tuple[ProbeSocket, int]] = {}  # that have said nothing yet
        self._starts = Counter[tuple[int, int]]()
        with contextlib.suppress(OSError):
            if sys.platform == "linux":
                listener, name = socket.socket(socket.AF_UNIX), f"ezpz-{os.urandom(8).hex()}"
                listener.bind(f"\0{name}")
                listener.listen(socket.SOMAXCONN)
                listener.setblocking(False)
                self._listener, self.name = listener, name

    @property
    def due(self) -> float:
        return min((min(each.reporter.due, each.gone_at) for each in self.running), default=NEVER)

    @property
    def are_answering(self) -> bool:
        return any(worker.reporter.due != NEVER for worker in self.running)

    def descriptors(self) -> list[int]:
        listening = [self._listener.fileno()] if self._listener else []
        theirs = (worker.reporter.probe.descriptor for worker in self.running)
        return [*listening, *self._callers, *theirs]

    def programs(self) -> list[int]:
        return [pid for worker in self.running for pid in worker.programs()]

    def read(self) -> None:
        """Take new callers, and all that has been said."""
        with contextlib.suppress(OSError):
            while self._listener:
                self._admit(self._listener.accept()[0])
        for descriptor in list(self._callers):
            self._read_caller(descriptor)
        for worker in self.running:
            worker.read()

    def on_stderr(self, data: bytes) -> None:
        for worker in self.running:
            worker.reporter.on_stderr(re.sub(_RANKS_LINE % worker.reporter.rank, b"", data))

    def mark_stopped(self) -> None:
        self.are_stopped = True
        for worker in self.running:
            worker.stopped = True

    def tend(self, now: float) -> None:
        """With NEVER as `now`, account for all workers."""
        for worker in list(self.running):
            worker.reporter.tend()
            if now >= worker.gone_at:
                worker.gone_at = NEVER
                if now == NEVER or not worker.programs():
                    self._end(worker, -signal.SIGTERM, stopped=True)

    def _admit(self, connection: socket.socket) -> None:
        """Keep a connection only from our own family, as anybody on the node can make one."""
        with connection:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, user, _ = struct.unpack("iII", peer)
            # A launcher may have ended since it told of its last worker.
            if self._family.has(pid) or (user == os.getuid() and not any(lineage(pid))):
                connection.setblocking(False)
                descriptor = connection.detach()
                self._callers[descriptor] = ProbeSocket(descriptor), pid

    def _read_caller(self, descriptor: int) -> None:
        if (data := _read(descriptor)) is None:
            return
        probe, pid = self._callers.pop(descriptor)
        # The first note is short, and comes in one piece.
        first, _, rest = data[1:].partition(b"\0")
        with contextlib.suppress(LookupError, TypeError, ValueError):
            (note,) = probe.parse(b"\0%s\0" % first)
            if note["note"] == "joining":
                worker = self._add(note, probe, pid)
                return worker.reporter.on_probe(rest, worker) if rest else None
            for worker in [each for each in self.running if note["pid"] in each.lineage]:
                self._end(worker, note["status"], note["stopped"])
        os.close(descriptor)

    def _add(self, note: Note, probe: ProbeSocket, pid: int) -> Worker:
        rank, size, local_rank, local_size = map(int, note["identity"])
        self._starts[size, local_rank] += 1
        world = size, local_size, self._starts[size, local_rank]

        def send(event: Event) -> None:
            if isinstance(event, messages.Wrote | messages.Grouped):
                # Files and worlds are judged by launcher, for which its first worker speaks.
                if not local_rank or isinstance(event, messages.Wrote):
                    self._send(event._replace(rank=self._task.rank))
            else:
                self._send(messages.OfWorker(self._task.rank, *world, event))

        worker = Worker(self._task.for_worker(rank, probe, send), pid, local_rank, self._family)
        worker.stopped = self.are_stopped
        if self._task.meter:
            worker.reporter.meter = self._task.meter.add_worker(rank, size, local_rank, worker)
        self.running.append(worker)
        send(messages.Started(rank, 1, ""))
        return worker

    def _end(self, worker: Worker, status: int, stopped: bool) -> None:
        self.running.remove(worker)
        worker.end(status, stopped)


def _read(descriptor: int) -> bytes | None:
    try:
        return os.read(descriptor, READ_SIZE)
    except BlockingIOError:
        return None
    except ConnectionResetError:  # it ended without reading a request
        return b""
