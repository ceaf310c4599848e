"""The ranks' output on its way out: cut into whole lines, and sent to the supervisor.

Where the supervisor cannot be reached, the output goes to the launcher's own streams, for good.
"""

import fcntl
import os
import select
import termios
import time
from collections import deque

from ezpz.agent.link import NEVER, Link
from ezpz.protocol.labels import label_lines
from ezpz.protocol.wire import STDERR, pack_output, unpack_output

# An unfinished line is sent once its rank pauses, as a prompt does; a progress bar, sooner.
PAUSE, REDRAW = 0.5, 0.1
LONGEST_LINE = 1 << 20
# With this much undelivered, the agent stops reading, and a rank that prints waits.
MOST_BACKLOG = 256 << 10
# A launcher that mixes bursts gets a backlog in small ones, with a pause to read each. The time
# limit keeps that from slowing a rank that floods.
BURST, BURST_PAUSE, LONGEST_PACING = 1024, 0.025, 8.0


class LineBuffer:
    def __init__(self) -> None:
        self.due = NEVER
        self._text = bytearray()
        self._redraws = False

    def add(self, data: bytes) -> bytes:
        """Take more output, and return what can be sent now."""
        end = data.rfind(b"\n") + 1
        lines = self.take() + data[:end] if end else b""
        self._text += data[end:]
        self._redraws = self._redraws or b"\r" in data[end:]
        if len(self._text) > LONGEST_LINE:
            return lines + self.take()
        if self._text:
            now = time.monotonic()
            self.due = min(self.due, now + REDRAW) if self._redraws else now + PAUSE
        return lines

    def take(self) -> bytes:
        text, self.due, self._redraws = bytes(self._text), NEVER, False
        self._text.clear()
        return text


class Output:
    def __init__(self, link: Link, label: bool, paces_backlog: bool) -> None:
        self.link = link
        self.through_launcher = False
        self._label, self._paces_backlog = label, paces_backlog
        self._open_lines: set[tuple[int, int]] = set()
        self._pieces: deque[tuple[int, bytes]] = deque()  # for the launcher, with their stream
        self._pending = 0
        self._paced_until = self._next_burst = 0.0

    @property
    def is_full(self) -> bool:
        return self.link.backlog + self._pending > MOST_BACKLOG

    @property
    def is_delivered(self) -> bool:
        """Whether all has been read. srun drops what is still in the pipe when a task ends."""
        if self.through_launcher:
            return not self._pieces and not _unread(1) and not _unread(2)
        return not self.link.backlog

    @property
    def waiting_stream(self) -> int | None:
        """The launcher's stream that must be polled for room, before `flush`."""
        return self._pieces[0][0] if self._pieces and self.due == NEVER else None

    @property
    def due(self) -> float:
        return self._next_burst or NEVER

    def write(self, rank: int, stream: int, text: bytes) -> None:
        if not text:
            return
        if not self.through_launcher:
            self.link.send(pack_output(rank, stream, text))
            return
        continues = (rank, stream) in self._open_lines
        self._open_lines.add((rank, stream))
        if text.endswith(b"\n"):
            self._open_lines.remove((rank, stream))
        self._queue(stream, label_lines(rank, text, continues) if self._label else text)

    def say(self, line: str) -> None:
        """Queue a line of the agent's own for the launcher's stderr."""
        self._queue(STDERR, line.encode(errors="replace") + b"\n")

    def use_launcher(self) -> None:
        self.through_launcher = True
        for record in self.link.abandon():
            self.write(*unpack_output(record))
            if self._paces_backlog:
                self._paced_until = time.monotonic() + LONGEST_PACING

    def flush(self, in_a_hurry: bool) -> None:
        now, burst = time.monotonic(), 0
        is_paced = now < self._paced_until and not in_a_hurry
        if is_paced and now < self._next_burst:
            return
        self._next_burst = 0.0
        while self._pieces:
            stream, piece = self._pieces[0]
            if is_paced and burst and burst + len(piece) > BURST:
                self._next_burst = now + BURST_PAUSE
                return
            try:
                os.set_blocking(stream, False)
                written = os.write(stream, piece)
            except BlockingIOError:
                return
            except OSError:  # the launcher is gone
                written = len(piece)
            self._pending -= written
            burst += written
            self._pieces.popleft()
            if piece[written:]:
                self._pieces.appendleft((stream, piece[written:]))
        self._paced_until = 0.0

    def _queue(self, stream: int, text: bytes) -> None:
        """Queue whole lines that fit a burst, or at least a pipe, which launchers seldom cut."""
        self._pending += len(text)
        start = 0
        while start < len(text):
            limit = start + select.PIPE_BUF
            newline = max(text.rfind(b"\n", start, start + BURST), text.find(b"\n", start, limit))
            end = newline + 1 or limit
            self._pieces.append((stream, text[start:end]))
            start = end


def _unread(stream: int) -> int:
    try:
        if os.isatty(stream):  # a terminal would count its input
            return 0
        return memoryview(fcntl.ioctl(stream, termios.FIONREAD, bytes(4))).cast("i")[0]
    except OSError:
        return 0
