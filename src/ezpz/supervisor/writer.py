"""Writing pieces of output to our stdout and stderr, so that lines of different ranks never mix."""

import contextlib
import os
import select
import stat
from collections.abc import Callable

from ezpz.protocol.labels import label_lines
from ezpz.protocol.wire import STDERR

OURSELVES, LAUNCHER = -1, -2  # in place of a rank
# Once the launch is told to end, a reader that takes nothing for this long is given up.
STALL = 2.0


class Writer:
    def __init__(self, label: bool, log_folder: str | None, is_ending: Callable[[], bool]) -> None:
        self.reader_is_gone = False
        self.same_file = False
        with contextlib.suppress(OSError):
            self.same_file = os.path.sameopenfile(1, 2)
        self._label, self._log_folder, self._is_ending = label, log_folder, is_ending
        self._is_a_file = {stream: stat.S_ISREG(os.fstat(stream).st_mode) for stream in (1, 2)}
        self._given_up: set[int] = set()
        self.lost = ""  # why output could not be written
        self._open_line: dict[int, tuple[int, int]] = {}  # for each file: the rank and its stream

    def write(self, rank: int, stream: int, text: bytes) -> None:
        """Write one piece, and wait for a slow reader."""
        if self._log_folder and rank >= 0:
            self._log(rank, text)
        file = 1 if self.same_file else stream
        owner = self._open_line.pop(file, None)
        if not text.endswith(b"\n"):
            self._open_line[file] = (rank, stream)
        if self._label and rank >= 0:
            text = label_lines(rank, text, continues_a_line=owner == (rank, stream))
        if owner not in (None, (rank, stream)):
            text = b"\n" + text
        try:
            self._write_all(stream, memoryview(text))
        except BrokenPipeError:
            self.reader_is_gone = True
            self._given_up.add(stream)
        except OSError as error:  # a full disk under the log must not end the run
            if not self.lost:
                self.lost = error.strerror or str(error)
                self._warn(f"output is being lost: {self.lost}")

    def _write_all(self, stream: int, text: memoryview) -> None:
        # A pipe with any room takes PIPE_BUF bytes without blocking; a larger write might block.
        size = len(text) if self._is_a_file[stream] else select.PIPE_BUF
        while text and stream not in self._given_up:
            if select.select([], [stream], [], STALL)[1]:
                with contextlib.suppress(BlockingIOError):
                    text = text[os.write(stream, text[:size]) :]
            elif self._is_ending():
                self._given_up.add(stream)

    def _log(self, rank: int, text: bytes) -> None:
        path = f"{self._log_folder}/rank-{rank}.log"
        try:
            # Opened each time, since there may be more ranks than descriptors.
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(text)
        except OSError as error:
            self._log_folder = None
            self._warn(f"no more logs for each rank: {error}")

    def _warn(self, text: str) -> None:
        self.write(OURSELVES, STDERR, f"ezpz: warning: {text}\n".encode(errors="backslashreplace"))
