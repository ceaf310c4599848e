"""Input that each of an agent's ranks gets: a program, or what srun brings to every task."""

import _thread
import binascii
import os
import select

from ezpz.protocol.config import PROGRAM, AgentConfig

# A rank that does not read holds the others up only when it is this many bytes behind.
MOST_BEHIND = 64 << 20
CHUNK = 1 << 16


class SharedInput:
    def __init__(self, config: AgentConfig, ranks: int) -> None:
        self._program = binascii.a2b_base64(os.environ.pop(PROGRAM, ""))
        self.is_used = bool(self._program) or config.input_to_all
        self._is_direct = ranks == 1 and not self._program
        self._unsent: dict[int, bytearray] = {}  # by pipe

    def add_rank(self) -> int:
        """Return the descriptor that is to be a new rank's standard input."""
        if self._is_direct:
            return os.dup(0)
        read, write = os.pipe()
        os.set_blocking(write, False)
        self._unsent[write] = bytearray(self._program)
        return read

    def start(self) -> None:
        """Start the thread that copies the input. No fork may follow."""
        if self._unsent:
            _thread.start_new_thread(self._copy, (not self._program,))

    def _copy(self, is_open: bool) -> None:
        while self._unsent:
            poll, sizes = select.poll(), list(map(len, self._unsent.values()))
            if is_open and min(sizes) < CHUNK and max(sizes) < MOST_BEHIND:
                poll.register(0, select.POLLIN)
            for pipe, unsent in self._unsent.items():
                poll.register(pipe, select.POLLOUT if unsent or not is_open else 0)
            for descriptor, events in poll.poll():
                if descriptor:
                    self._write(descriptor, is_open and not events & select.POLLERR)
                else:
                    is_open = self._read()

    def _read(self) -> bool:
        try:
            data = os.read(0, CHUNK)
        except OSError:
            data = b""
        for unsent in self._unsent.values():
            unsent += data
        return bool(data)

    def _write(self, pipe: int, may_get_more: bool) -> None:
        unsent = self._unsent[pipe]
        try:
            del unsent[: os.write(pipe, unsent[:CHUNK])]
        except BlockingIOError:
            return
        except OSError:  # its rank has ended
            unsent.clear()
        if not unsent and not may_get_more:
            os.close(pipe)
            del self._unsent[pipe]
