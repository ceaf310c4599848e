"""A connection from an agent to the supervisor, which is made again whenever it breaks."""

import contextlib
import enum
import errno
import os
import select
import socket
import struct
import time
from collections import deque

from ezpz.protocol import messages, wire
from ezpz.protocol.connection import Connection
from ezpz.protocol.messages import Ack, Hello, Message
from ezpz.protocol.wire import ProtocolError

CONNECT_TIMEOUT = 4.0
# The supervisor counts as unreachable after failures for this long: at the start, and later.
FIRST_TIMEOUT, LATER_TIMEOUT = 10.0, 60.0
SHORTEST_PAUSE, LONGEST_PAUSE, UNREACHABLE_PAUSE = 0.05, 2.0, 10.0
# The kernel gives a connection up when its data stays unacknowledged for this long.
DEAD_AFTER = 30
NEVER = float("inf")
_RESET = struct.pack("ii", 1, 0)  # SO_LINGER: on, for 0 seconds


class LinkState(enum.Enum):
    DOWN = enum.auto()
    CONNECTING = enum.auto()
    GREETED = enum.auto()  # waits for the supervisor's proof
    ACCEPTED = enum.auto()  # waits to hear how many records have arrived before
    UP = enum.auto()


class Link:
    """A connection that never blocks. Poll `fileno` for `events`, and call `advance` by `due`."""

    def __init__(
        self, addresses: list[str], port: int, secret: str, rank: int, purpose: str
    ) -> None:
        self._addresses = deque(addresses)  # the first is the one in use
        self._port, self._rank, self._purpose = port, rank, purpose
        self.state = LinkState.DOWN
        self.due = 0.0 if addresses else NEVER
        self.problem = "it is not listening"
        self.backlog = 0  # bytes that are not acknowledged yet
        self._connection: Connection | None = None
        self._handshake = wire.Handshake(secret)
        self._records: deque[bytes] = deque()
        self._acknowledged = self._commands = self._failures = 0
        self._was_accepted = False
        self._give_up_at = time.monotonic() + FIRST_TIMEOUT if addresses else 0.0

    @property
    def unreachable(self) -> bool:
        return time.monotonic() >= self._give_up_at

    def fileno(self) -> int:
        return self._connection.socket.fileno() if self._connection else -1

    def events(self) -> int:
        has_unsent = self._connection and self._connection.unsent
        wants_to_write = has_unsent or self.state is LinkState.CONNECTING
        return select.POLLIN | select.POLLOUT if wants_to_write else select.POLLIN

    def send(self, record: bytes) -> None:
        self._records.append(record)
        self.backlog += len(record)
        if self._connection and self.state is LinkState.UP:
            self._connection.send(wire.frame(record))

    def heartbeat(self) -> None:
        if self._connection and self.state is LinkState.UP and not self._connection.unsent:
            self._connection.send(wire.HEARTBEAT)

    def abandon(self) -> list[bytes]:
        """Close it for good, and return the records that were not acknowledged."""
        self._close()
        records, self.backlog, self.due = list(self._records), 0, NEVER
        self._records.clear()
        return records

    def advance(self, ready: int = 0) -> list[Message]:
        """Do what is due, or what the poll found `ready`. Return the commands that arrived."""
        commands: list[Message] = []
        try:
            if ready and self._connection:
                self._on_ready(self._connection, commands)
            elif time.monotonic() >= self.due:
                self._connect()
        except (OSError, ProtocolError) as error:
            self._on_failure(error)
        return commands

    def wait(self, seconds: float) -> list[Message]:
        """Advance until all records are acknowledged, or the supervisor is unreachable."""
        commands, deadline = list[Message](), time.monotonic() + seconds
        while self._records and not self.unreachable and time.monotonic() < deadline:
            poll = select.poll()
            if self._connection:
                poll.register(self, self.events())
            ready = poll.poll(max(min(deadline, self.due) - time.monotonic(), 0) * 1000)
            commands += self.advance(ready[0][1] if ready else 0)
        return commands

    def _connect(self) -> None:
        if self._connection:
            raise TimeoutError(errno.ETIMEDOUT, "no answer")
        address = self._addresses[0]
        end = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self._connection = Connection(end)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in (("TCP_USER_TIMEOUT", DEAD_AFTER * 1000), ("TCP_KEEPIDLE", DEAD_AFTER)):
            with contextlib.suppress(AttributeError, OSError):  # they are Linux's
                end.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        with contextlib.suppress(BlockingIOError):
            end.connect((address, self._port))
        self.state, self.due = LinkState.CONNECTING, time.monotonic() + CONNECT_TIMEOUT

    def _on_ready(self, connection: Connection, commands: list[Message]) -> None:
        if self.state is LinkState.CONNECTING:
            if code := connection.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
            self.state = LinkState.GREETED
            connection.send(wire.frame(self._handshake.greeting()))
            if self._was_accepted:  # its kernel answers, so the supervisor is at most suspended
                self.due = self._give_up_at = NEVER
        for record in connection.receive(wire.LONGEST_RECORD):
            if self.state is LinkState.GREETED:
                hello = messages.encode(Hello(self._rank, self._purpose, self._commands))
                connection.send(wire.frame(self._handshake.answer_challenge(record, hello)))
                self.state, self._was_accepted = LinkState.ACCEPTED, True
                self.due = self._give_up_at = NEVER
            elif isinstance(message := messages.decode(record), Ack):
                self._on_ack(connection, message)
            else:
                self._commands += 1
                commands.append(message)

    def _on_ack(self, connection: Connection, ack: Ack) -> None:
        while self._acknowledged < ack.records and self._records:
            self._acknowledged += 1
            self.backlog -= len(self._records.popleft())
        if self.state is LinkState.ACCEPTED:
            self.state, self._failures = LinkState.UP, 0
            connection.send(b"".join(map(wire.frame, self._records)))

    def _on_failure(self, error: OSError | ProtocolError) -> None:
        now = time.monotonic()
        reason = error.strerror if isinstance(error, OSError) else error
        self.problem = f"{self._addresses[0]} port {self._port}: {reason}"
        self._close()
        self._failures += 1
        pause = min(SHORTEST_PAUSE * 2 ** min(self._failures - 1, 10), LONGEST_PAUSE)
        if self._was_accepted:
            self._give_up_at = min(self._give_up_at, now + LATER_TIMEOUT)
        elif self._failures < len(self._addresses):
            self._addresses.rotate(-1)
            pause = 0
        else:  # each address has been tried
            self._addresses.rotate(-1)
            self._give_up_at = min(self._give_up_at, now)
        self.due = now + (UNREACHABLE_PAUSE if self.unreachable else pause)

    def _close(self) -> None:
        if self._connection:
            # With a reset, so that the kernel cannot deliver old data after it was sent again.
            with contextlib.suppress(OSError):
                self._connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            self._connection.close()
        self._connection, self.state = None, LinkState.DOWN
