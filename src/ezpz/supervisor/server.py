"""The supervisor's port: it admits agents, takes their events, and gives them its commands."""

import contextlib
import selectors
import socket
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

from ezpz.common.processes import MOST_OPEN_FILES
from ezpz.protocol import messages, wire
from ezpz.protocol.connection import Connection
from ezpz.protocol.messages import Command, Event, Hello
from ezpz.protocol.wire import ProtocolError

# A connection that has not proved itself is closed after this long, or sooner to make room.
HANDSHAKE_TIMEOUT = 20.0
MOST_STRANGERS, ACCEPTS_AT_ONCE = 64, 256


class Receiver(Protocol):
    """Takes the news of each agent, which is known by its first rank."""

    def on_event(self, event: Event) -> None: ...
    def on_heard(self, agent: int) -> None: ...
    def on_disconnected(self, agent: int) -> None: ...


class _Newcomer(NamedTuple):
    handshake: wire.Handshake
    deadline: float


class Server:
    def __init__(
        self,
        listening: socket.socket,
        secret: str,
        selector: selectors.BaseSelector,
        receiver: Receiver,
        take_output: Callable[[Connection], None] | None,
        expected: int,
        most: int = MOST_OPEN_FILES,
    ) -> None:
        """Serve `expected` connections, with open files for `most`."""
        self._listening, self._secret, self._selector = listening, secret, selector
        self._receiver, self._take_output = receiver, take_output
        self._most_newcomers, self._most = expected + MOST_STRANGERS, most
        self._newcomers: OrderedDict[Connection, _Newcomer] = OrderedDict()
        self._agents: dict[int, Connection] = {}
        self._guards: set[Connection] = set()
        self._output_agents: set[int] = set()
        self._received: Counter[tuple[str, int]] = Counter()
        self._commands: list[bytes] = []  # all of them, for agents that connect later
        self._own_commands: dict[int, list[bytes]] = {}  # a server broadcasts, or sends these
        selector.register(listening, selectors.EVENT_READ, self)

    def broadcast(self, command: Command) -> None:
        framed = wire.frame(messages.encode(command))
        self._commands.append(framed)
        for connection in self._agents.values():
            connection.send(framed)

    def send(self, agent: int, command: Command) -> None:
        framed = wire.frame(messages.encode(command))
        self._own_commands.setdefault(agent, []).append(framed)
        if connection := self._agents.get(agent):
            connection.send(framed)

    def handle(self, ready: "Server | Connection", now: float) -> None:
        """Take the data of one of its keys in the selector."""
        if isinstance(ready, Connection):
            self._read(ready)
        else:
            self._accept(now)

    def _accept(self, now: float) -> None:
        for _ in range(ACCEPTS_AT_ONCE):
            try:
                accepted, _ = self._listening.accept()
            except OSError:
                return
            in_use = len(self._agents) + len(self._guards) + len(self._output_agents)
            if len(self._newcomers) >= min(self._most_newcomers, self._most - in_use):
                if not self._newcomers:
                    accepted.close()  # that agent runs its ranks without us
                    continue
                self._drop(next(iter(self._newcomers)))
            connection, handshake = Connection(accepted), wire.Handshake(self._secret)
            self._newcomers[connection] = _Newcomer(handshake, now + HANDSHAKE_TIMEOUT)
            connection.watch_with(self._selector)
            self._read(connection)

    def _read(self, connection: Connection) -> None:
        try:
            if connection in self._newcomers:
                self._shake_hands(connection, self._newcomers[connection].handshake)
            elif connection.is_open and connection.hello.purpose != messages.OUTPUT:
                self._read_events(connection)
        except (OSError, ProtocolError):
            self._drop(connection)

    def drop_strangers(self, now: float) -> None:
        while self._newcomers and next(iter(self._newcomers.values())).deadline < now:
            self._drop(next(iter(self._newcomers)))

    def close(self) -> None:
        for connection in (*self._newcomers, *self._agents.values(), *self._guards):
            connection.close()
        self._selector.unregister(self._listening)
        self._listening.close()

    def _shake_hands(self, connection: Connection, handshake: wire.Handshake) -> None:
        for record in connection.receive(wire.LONGEST_HANDSHAKE):
            if not handshake.has_begun:
                connection.send(wire.frame(handshake.answer_greeting(record)))
                continue
            hello = messages.decode(handshake.read_hello(record))
            if not isinstance(hello, Hello):
                raise ProtocolError("no hello")
            del self._newcomers[connection]
            self._admit(connection, hello)
            return

    def _admit(self, connection: Connection, hello: Hello) -> None:
        connection.hello = hello
        if hello.purpose == messages.OUTPUT and self._take_output:
            connection.watch_with(None)
            self._output_agents.add(hello.rank)
            self._take_output(connection)
            return
        connection.acknowledge(self._received[hello.purpose, hello.rank])
        if hello.purpose == messages.GUARD:
            self._guards.add(connection)
            return
        if earlier := self._agents.get(hello.rank):
            earlier.close()
        self._agents[hello.rank] = connection
        commands = self._own_commands.get(hello.rank, self._commands)
        connection.send(b"".join(commands[hello.commands :]))
        self._receiver.on_heard(hello.rank)

    def _read_events(self, connection: Connection) -> None:
        agent, purpose, _ = connection.hello
        records = connection.receive(wire.LONGEST_RECORD)
        if records and purpose == messages.CONTROL:
            self._receiver.on_heard(agent)
        events = [record for record in records if record]  # the others are heartbeats
        if not events:
            return
        self._received[purpose, agent] += len(events)
        connection.acknowledge(self._received[purpose, agent])
        for record in events:
            with contextlib.suppress(ProtocolError):  # sent again, it would be no better
                self._receiver.on_event(cast(Event, messages.decode(record)))

    def _drop(self, connection: Connection) -> None:
        connection.close()
        self._newcomers.pop(connection, None)
        self._guards.discard(connection)
        if self._agents.get(connection.hello.rank) is connection:
            del self._agents[connection.hello.rank]
            self._receiver.on_disconnected(connection.hello.rank)
