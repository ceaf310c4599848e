"""Either end of one TCP connection between an agent and the supervisor. It never blocks."""

import contextlib
import errno
import selectors
import socket

from ezpz.protocol import messages, wire
from ezpz.protocol.messages import Hello

READ_SIZE = 1 << 18


class Connection:
    __slots__ = ("_incoming", "_selector", "hello", "socket", "unsent")

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        with contextlib.suppress(OSError):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = end
        self.hello = Hello(-1, "", 0)  # the supervisor sets it once the agent has proved itself
        self._incoming, self.unsent = bytearray(), bytearray()
        self._selector: selectors.BaseSelector | None = None

    def watch_with(self, selector: selectors.BaseSelector | None) -> None:
        """Move to a selector, with this connection as its key's data. None stops the watching."""
        if self._selector:
            self._selector.unregister(self.socket)
        self._selector = selector
        if selector:
            selector.register(self.socket, self._events(), self)

    def receive(self, longest: int) -> list[bytes]:
        """Return whole records. Raise OSError or ProtocolError if the connection is lost."""
        self.send(b"")
        with contextlib.suppress(BlockingIOError):
            data = self.socket.recv(min(READ_SIZE, 2 * longest))
            if not data:
                raise ConnectionResetError(errno.ECONNRESET, "it closed the connection")
            self._incoming += data
        return list(iter(lambda: wire.take_record(self._incoming, longest), None))

    def send(self, framed: bytes) -> None:
        """Send what fits now, and the rest later. A failure shows in the next `receive`."""
        events = self._events()
        self.unsent += framed
        with contextlib.suppress(OSError):
            if self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        if self._selector and events != self._events():
            self._selector.modify(self.socket, self._events(), self)

    def has_unread(self) -> bool:
        try:
            return bool(self.socket.recv(1, socket.MSG_PEEK))
        except OSError:
            return False

    def acknowledge(self, records: int) -> None:
        self.send(wire.frame(messages.encode(messages.Ack(records))))

    def close(self) -> None:
        self.watch_with(None)
        self.socket.close()

    @property
    def is_open(self) -> bool:
        return self.socket.fileno() >= 0

    def _events(self) -> int:
        return selectors.EVENT_READ | (selectors.EVENT_WRITE if self.unsent else 0)
