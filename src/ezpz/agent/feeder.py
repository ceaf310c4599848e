"""Input that an agent passes on: a program, that of --stdin-rank, or what srun gives every task."""

import binascii
import functools
import os
import select
from collections.abc import Callable, Iterator

from ezpz.protocol.config import PROGRAM, AgentConfig

# A rank that does not read holds the others up only when it is this many bytes behind.
MOST_BEHIND = 64 << 20
CHUNK = 1 << 16


class Feeder:
    def __init__(self, config: AgentConfig, ranks: int) -> None:
        self._config, self._ranks = config, ranks
        self._program = binascii.a2b_base64(os.environ.pop(PROGRAM, ""))
        self._may_get_more = not self._program
        self._unsent: dict[int, bytearray] = {}  # by pipe

    def add_rank(self, number: int) -> int:
        """Return the descriptor that is to be a new rank's standard input, or -1."""
        if self._config.input_to_all and self._ranks == 1 and not self._program:
            return os.dup(0)
        # The input of --stdin-rank comes from the supervisor, and not from the launcher.
        from_supervisor = number == self._config.stdin_rank != 0
        if not (self._program or self._config.input_to_all or from_supervisor):
            return -1
        read, write = os.pipe()
        os.set_blocking(write, False)
        self._unsent[write] = bytearray(self._program)
        return read

    def give(self, data: bytes) -> None:
        """Queue input for the ranks. With no `data`, it has ended."""
        if self._may_get_more:
            self._may_get_more = bool(data)
            for unsent in self._unsent.values():
                unsent += data

    def to_poll(self) -> Iterator[tuple[int, int, Callable[[int], None]]]:
        """Yield each descriptor that it waits for, with the events and their handler."""
        sizes = list(map(len, self._unsent.values()))
        has_room = sizes and min(sizes) < CHUNK and max(sizes) < MOST_BEHIND
        if self._config.input_to_all and self._may_get_more and has_room:
            yield 0, select.POLLIN, self._read
        for pipe, unsent in self._unsent.items():
            if unsent or not self._may_get_more:
                yield pipe, select.POLLOUT, functools.partial(self._write, pipe)

    def _read(self, _: int) -> None:
        try:
            self.give(os.read(0, CHUNK))
        except OSError:
            self.give(b"")

    def _write(self, pipe: int, _: int) -> None:
        unsent = self._unsent[pipe]
        try:
            del unsent[: os.write(pipe, unsent[:CHUNK])]
            is_over = not unsent and not self._may_get_more
        except OSError as error:
            is_over = not isinstance(error, BlockingIOError)  # its rank has ended
        if is_over:
            os.close(pipe)
            del self._unsent[pipe]
