"""The ranks' output, put back into whole lines on our own stdout and stderr."""

import contextlib
import os
import re
import select
import sys
from collections.abc import Callable, Iterable

from ezpz.launch.protocol import STDERR, STDOUT, Frame

DESCRIPTORS = {STDOUT: 1, STDERR: 2}
# An unfinished line is shown once its rank pauses, as a prompt does; a progress bar, sooner.
PAUSE, REDRAW = 0.5, 0.1
STALL = 2.0
LONGEST_LINE = 1 << 20
_LINE_START = re.compile(rb"([\n\r])(?=[^\n\r])")

Source = tuple[int, bytes]  # a rank and one of its streams
OURSELVES: Source = (-1, STDERR)


class _Unfinished:
    def __init__(self, label: bytes) -> None:
        self.label = label
        self.text = bytearray()
        self.due = float("inf")
        self.redraws = False


class Output:
    def __init__(self, label: bool, log_folder: str | None, is_ending: Callable[[], bool]) -> None:
        self.label = label
        self.log_folder = log_folder
        self._is_ending = is_ending
        self._stalled: set[int] = set()
        self._warned = False
        self.closed = False  # nobody reads our stdout any more
        self._unfinished: dict[Source, _Unfinished] = {}
        self._open_line: dict[int, Source] = {}
        self.same_file = False
        with contextlib.suppress(OSError):
            self.same_file = os.path.sameopenfile(1, 2)

    def add(self, frame: Frame, now: float) -> None:
        source = (frame.rank, frame.kind)
        held = self._unfinished.get(source)
        if held is None:
            held = self._unfinished[source] = _Unfinished(self._label_of(frame))
        lines, newline, rest = frame.data.rpartition(b"\n")
        if newline:
            self._write(source, held.label, bytes(held.text) + lines + newline)
            held = self._unfinished[source] = _Unfinished(held.label)
        held.text += rest
        held.redraws = held.redraws or b"\r" in rest
        held.due = min(held.due, now + REDRAW) if held.redraws else now + PAUSE
        if not held.text or len(held.text) > LONGEST_LINE:
            self._release([source])

    def show_unfinished(self, now: float = float("inf")) -> None:
        self._release([source for source, held in self._unfinished.items() if held.due <= now])

    def say(self, text: str) -> None:
        """A message of ours, or of the launcher's, on lines of its own."""
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        self._write(OURSELVES, b"", text.encode(errors="backslashreplace") + b"\n")

    def _label_of(self, frame: Frame) -> bytes:
        if self.label:
            return b"[%d] " % frame.rank
        return (
            frame.label.replace(b"<stderr>", b"<stdout>") if frame.kind == STDOUT else frame.label
        )

    def _release(self, sources: Iterable[Source]) -> None:
        for source in sources:
            held = self._unfinished.pop(source)
            if held.text:
                self._write(source, held.label, bytes(held.text))

    def _write(self, source: Source, label: bytes, text: bytes) -> None:
        if self.log_folder and source != OURSELVES:
            self._log(source[0], text)
        descriptor = DESCRIPTORS[source[1]]
        file = 1 if self.same_file else descriptor
        owner = self._open_line.pop(file, None)
        if not text.endswith(b"\n"):
            self._open_line[file] = source
        if label:
            continues = owner == source or text.startswith(b"\r")
            text = (b"" if continues else label) + _LINE_START.sub(lambda end: end[0] + label, text)
        if owner not in (None, source):
            text = b"\n" + text
        try:
            self._write_all(descriptor, memoryview(text))
        except BrokenPipeError:
            self.closed = True
        except OSError as error:  # a full disk under the log must not end the run
            if not self._warned:
                self._warned = True
                self.say(f"ezpz: warning: output is being lost: {error.strerror}")

    def _write_all(self, descriptor: int, text: memoryview) -> None:
        """Waits for a slow reader, though not once the launch has been told to end."""
        while text and descriptor not in self._stalled:
            if select.select([], [descriptor], [], STALL)[1]:
                with contextlib.suppress(BlockingIOError):
                    text = text[os.write(descriptor, text[: select.PIPE_BUF]) :]
            elif self._is_ending():
                self._stalled.add(descriptor)

    def _log(self, rank: int, text: bytes) -> None:
        path = f"{self.log_folder}/rank-{rank}.log"
        try:
            # Opened each time, since there may be more ranks than descriptors.
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(text)
        except OSError as error:
            self.log_folder = None
            self.say(f"ezpz: warning: no more logs for each rank: {error}")
