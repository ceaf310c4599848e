"""An agent's link against the supervisor's server, over real sockets."""

import selectors
import socket
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ezpz.agent import link as link_module
from ezpz.agent.link import Link, LinkState
from ezpz.protocol import messages, wire
from ezpz.supervisor.server import MOST_STRANGERS, Server
from launch.made_up import IN_ITEM, at, call, raised

SECRET = "0123456789abcdef"


class Supervisor:
    def __init__(self, most=1000):
        self.events, self.selector = [], selectors.DefaultSelector()
        listening = socket.create_server(("127.0.0.1", 0), backlog=512)
        listening.setblocking(False)
        self.port = listening.getsockname()[1]
        self.server = Server(listening, SECRET, self.selector, self, print, expected=2, most=most)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.close()
        self.selector.close()

    def on_event(self, event):
        self.events.append(event)

    def on_heard(self, agent):
        pass

    on_disconnected = on_heard

    def link(self, secret=SECRET, addresses=("127.0.0.1",)):
        return Link(list(addresses), self.port, secret, 0, messages.CONTROL)

    def serve(self):
        for key, _ in self.selector.select(0):
            self.server.handle(key.data, 0)

    def run(self, link, until):
        commands, deadline = [], time.monotonic() + 30
        while not until(commands):
            assert time.monotonic() < deadline
            self.serve()
            commands += link.advance(0) + link.advance(link.state is not LinkState.DOWN)
        return commands


def notice(number):
    return messages.Notice(0, str(number))


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["event", "command", "serve", "advance", "cut"]), max_size=60))
def test_whenever_the_connection_breaks_nothing_is_lost_or_repeated(steps):
    with Supervisor() as supervisor, pytest.MonkeyPatch.context() as patch:
        patch.setattr(link_module, "SHORTEST_PAUSE", 0)
        link, events, sent, got = supervisor.link(), [], [], []
        supervisor.run(link, lambda _: link.state is LinkState.UP)
        for number, step in enumerate(steps):
            if step == "event":
                events.append(notice(number))
                link.send(messages.encode(events[-1]))
            elif step == "command":
                sent.append(messages.SendSignal(number))
                supervisor.server.broadcast(sent[-1])
            elif step == "serve":
                supervisor.serve()
            elif step == "advance":
                got += link.advance(link.state is not LinkState.DOWN)
            elif link.fileno() >= 0:
                link._on_failure(ConnectionResetError(0, "cut"))
        got += supervisor.run(link, lambda more: len(got + more) >= len(sent) and not link.backlog)
        link.abandon()
    assert (supervisor.events, got) == (events, sent)


@pytest.mark.parametrize(
    "rubbish",
    [b"GET / HTTP/1.1\r\n\r\n", wire.frame(bytes(32)), wire.frame(b""), wire.frame(b"\xff" * 200)],
)
def test_a_stranger_gets_no_byte_and_is_closed(rubbish):
    with (
        Supervisor() as supervisor,
        socket.create_connection(("127.0.0.1", supervisor.port), 30) as stranger,
    ):
        stranger.sendall(rubbish)
        supervisor.serve()
        assert (stranger.recv(100), supervisor.events) == (b"", [])


def test_a_recorded_greeting_does_not_let_a_stranger_in():
    with (
        Supervisor() as supervisor,
        socket.create_connection(("127.0.0.1", supervisor.port), 30) as stranger,
    ):
        stranger.sendall(wire.frame(wire.Handshake(SECRET).greeting()))
        supervisor.serve()
        challenge = stranger.recv(100)[4:]
        hello = messages.encode(messages.Hello(0, messages.CONTROL, 0))
        stranger.sendall(wire.frame(challenge[wire.NONCE :] + hello))
        supervisor.serve()
        assert stranger.recv(100) == b""


@pytest.mark.parametrize("most", [10, 1000])
def test_silent_strangers_cannot_keep_an_agent_out(most):
    with Supervisor(most) as supervisor:
        address = ("127.0.0.1", supervisor.port)
        strangers = [socket.create_connection(address) for _ in range(2 * MOST_STRANGERS)]
        link = supervisor.link()
        link.send(messages.encode(notice(1)))
        supervisor.run(link, lambda _: supervisor.events)
        assert strangers[0].recv(1) == b""
        for each in strangers:
            each.close()


def test_an_agent_with_another_secret_is_told_nothing_and_gives_up():
    with Supervisor() as supervisor:
        supervisor.server.broadcast(messages.Stop(15, 0))
        link = supervisor.link(secret="another")
        link.send(messages.encode(notice(1)))
        assert (supervisor.run(link, lambda _: link.unreachable), supervisor.events) == ([], [])


def test_an_agent_does_not_believe_a_supervisor_without_the_secret():
    agent = wire.Handshake(SECRET)
    greeting = agent.greeting()
    with pytest.raises(wire.ProtocolError):
        agent.answer_challenge(greeting, b"hello")


def test_an_agent_tries_each_address():
    with Supervisor() as supervisor:
        link = supervisor.link(addresses=["127.0.0.2", "127.0.0.1"])
        supervisor.run(link, lambda _: link.state is LinkState.UP)
        assert not link.unreachable


def test_a_record_past_the_limit_is_refused_before_it_is_read():
    with pytest.raises(wire.ProtocolError):
        wire.take_record(bytearray(wire.frame(bytes(300))[:4]), wire.LONGEST_HANDSHAKE)


def test_a_message_keeps_its_types():
    snapshot = at(
        1, IN_ITEM, failing=raised(1, "bdb.BdbQuit"), collectives=(call(7),), members=(("1", (2,)),)
    )
    decoded = messages.decode(messages.encode(snapshot))
    assert repr(decoded) == repr(snapshot)


@pytest.mark.parametrize("record", [b"\xff", b"[]", b'{"type": "os.system"}', b'{"type": "Stop"}'])
def test_anything_else_is_no_message(record):
    with pytest.raises(wire.ProtocolError):
        messages.decode(record)
