"""The thread that relays all output: the agents' connections, the launcher's pipes, our messages.

It waits for a slow reader. It then reads nothing, so the ranks wait too, and control goes on.
"""

import contextlib
import functools
import os
import selectors
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from ezpz.diagnosis.patterns import Meaning, find
from ezpz.protocol import plain, wire
from ezpz.protocol.connection import Connection
from ezpz.protocol.wire import STDERR, STDOUT, ProtocolError
from ezpz.supervisor.writer import LAUNCHER, OURSELVES, Writer

# The launcher's unfinished line is shown after this pause. Its own lines are short.
PAUSE, LONGEST_HELD = 0.5, 1 << 20
MOST_LINES_KEPT, LONGEST_LINE_KEPT = 10_000, 2000
BLOCKED_AFTER = 0.05


class Wakeup:
    """Lets one thread end another's wait in its selector."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        os.set_blocking(self._write, False)

    def fileno(self) -> int:
        return self._read

    def set(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write, b".")

    def clear(self) -> None:
        os.read(self._read, 4096)

    def close(self) -> None:
        os.close(self._read)
        os.close(self._write)


class _LauncherPipe:
    def __init__(self, descriptor: int, stream: int) -> None:
        self.descriptor, self.stream = descriptor, stream
        self.held = b""


class OutputRelay:
    """The output thread. The public methods and attributes are for the main thread."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.pieces = 0  # counts up while ranks print
        self.latest: deque[tuple[float, int, bytes]] = deque(maxlen=4)  # time, rank and text
        self.reader: Callable[[int, int, bytes], None] | None = None  # it must not wait
        self.launcher_lines: deque[str] = deque(maxlen=MOST_LINES_KEPT)
        self.launcher_pipes = 0  # that are still open
        self.news = Wakeup()  # set when one of those two has changed
        # Ranks that MPI said had aborted. It kills their agents too soon for them to report that.
        self.aborts: deque[int] = deque(maxlen=MOST_LINES_KEPT)
        self._writing_since = float("inf")
        self._tasks: deque[Callable[[], object]] = deque()
        self._wakeup, self._selector = Wakeup(), selectors.DefaultSelector()
        self._selector.register(self._wakeup, selectors.EVENT_READ, self._wakeup)
        self._connections: dict[int, Connection] = {}
        self._received: dict[int, int] = {}
        self._pipes: list[_LauncherPipe] = []
        self._is_closed = False
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()  # what our caller has printed comes first
        self._thread = threading.Thread(target=self._run, name="ezpz-output", daemon=True)
        self._thread.start()

    @property
    def is_blocked(self) -> bool:
        return time.monotonic() - self._writing_since > BLOCKED_AFTER

    def say(self, text: str) -> None:
        line = text.encode(errors="backslashreplace") + b"\n"
        self._do(functools.partial(self._write, OURSELVES, STDERR, line))

    def add_connection(self, connection: Connection) -> None:
        self._do(functools.partial(self._adopt, connection))

    def add_launcher(self, pipes: list[int]) -> None:
        self.launcher_pipes = len(pipes)
        for descriptor, stream in zip(reversed(pipes), (STDERR, STDOUT), strict=False):
            self._do(functools.partial(self._watch_pipe, _LauncherPipe(descriptor, stream)))

    def end_attempt(self) -> None:
        """Write what has arrived, and close the attempt's connections and pipes."""
        self._do(self._drain)

    def is_idle(self) -> bool:
        return not self._tasks

    def close(self) -> None:
        self._do(functools.partial(setattr, self, "_is_closed", True))
        self._thread.join()
        self._selector.close()
        self._wakeup.close()
        self.news.close()

    def _do(self, task: Callable[[], object]) -> None:
        self._tasks.append(task)
        self._wakeup.set()

    def _run(self) -> None:
        while not self._is_closed:
            holding = any(pipe.held for pipe in self._pipes)
            if not self._relay(PAUSE if holding else None):
                for pipe in self._pipes:
                    self._release(pipe)

    def _relay(self, timeout: float | None) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if isinstance(key.data, Connection):
                self._read_connection(key.data)
            elif isinstance(key.data, _LauncherPipe):
                self._read_pipe(key.data)
            else:
                self._wakeup.clear()
        while self._tasks:
            self._tasks[0]()
            self._tasks.popleft()
            if not self._tasks:
                self.news.set()
        return bool(ready)

    def _write(self, rank: int, stream: int, text: bytes) -> None:
        if rank >= 0:
            self.latest.append((time.time(), rank, text))
        if self.reader and rank != OURSELVES:
            self.reader(max(rank, 0), stream, text)
        self._writing_since = time.monotonic()
        self.writer.write(rank, stream, text)
        self._writing_since = float("inf")

    def _adopt(self, connection: Connection) -> None:
        agent = connection.hello.rank
        if earlier := self._connections.get(agent):
            earlier.close()
        self._connections[agent] = connection
        connection.watch_with(self._selector)
        connection.acknowledge(self._received.setdefault(agent, 0))

    def _read_connection(self, connection: Connection) -> None:
        try:
            records = connection.receive(wire.LONGEST_RECORD)
        except (OSError, ProtocolError):
            connection.close()
            return
        if records:
            self.pieces += 1
            self._received[connection.hello.rank] += len(records)
            connection.acknowledge(self._received[connection.hello.rank])
        for rank, stream, text in map(wire.unpack_output, records):
            # A plain search first, as this runs on all that the ranks print.
            may_be_abort = stream == STDERR and b"Abort(" in text
            if may_be_abort and (found := find(Meaning.ABORT, text.decode(errors="replace"))):
                self.aborts.append(int(found["rank"]))
            self._write(rank, stream, text)

    def _watch_pipe(self, pipe: _LauncherPipe) -> None:
        os.set_blocking(pipe.descriptor, False)
        self._pipes.append(pipe)
        self._selector.register(pipe.descriptor, selectors.EVENT_READ, pipe)

    def _read_pipe(self, pipe: _LauncherPipe) -> bool:
        """Read the launcher's own lines, and the output of agents with no connection."""
        try:
            data = os.read(pipe.descriptor, 1 << 16)
        except BlockingIOError:
            return False
        if not data:
            self._close_pipe(pipe)
            return False
        self.pieces += 1
        text = pipe.held + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        end = len(text) if len(text) - end > LONGEST_HELD else end
        pipe.held = text[end:]
        self._show_launcher(pipe.stream, text[:end])
        return True

    def _show_launcher(self, stream: int, text: bytes) -> None:
        if stream == STDERR and text:
            shown = []
            for line in text.splitlines(keepends=True):
                words = line[-LONGEST_LINE_KEPT:].decode(errors="replace").rstrip()
                self.launcher_lines.append(words)
                # The supervisor says once what each unreachable agent has said.
                is_repeated = isinstance(plain.read_line(words), plain.Unreachable)
                if not ((is_repeated and words.startswith("ezpz")) or find(Meaning.NOISE, words)):
                    shown.append(line)
            text = b"".join(shown)
            self.news.set()
        if text:
            self._write(LAUNCHER, stream, text)

    def _release(self, pipe: _LauncherPipe) -> None:
        text, pipe.held = pipe.held, b""
        self._show_launcher(pipe.stream, text)

    def _close_pipe(self, pipe: _LauncherPipe) -> None:
        self._release(pipe)
        self._selector.unregister(pipe.descriptor)
        os.close(pipe.descriptor)
        self._pipes.remove(pipe)
        self.launcher_pipes = len(self._pipes)
        self.news.set()

    def _drain(self) -> None:
        for connection in self._connections.values():
            while connection.is_open and connection.has_unread():
                self._read_connection(connection)
            connection.close()
        self._connections.clear()
        self._received.clear()
        for pipe in list(self._pipes):
            # A pipe holds 16 reads at most, unless something that the launcher left keeps writing.
            if all(self._read_pipe(pipe) for _ in range(16)) or pipe in self._pipes:
                self._close_pipe(pipe)
