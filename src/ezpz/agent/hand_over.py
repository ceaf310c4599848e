"""Asking the resident's fork server for the ranks, in place of starting another one.

The agent's child does this. It then stays for as long as the ranks do, so to the agent it is an
ordinary fork server. On the socket it sends each descriptor with one byte, and then a line of JSON.
"""

import contextlib
import json
import os
import socket

from ezpz.agent.spawn import Streams
from ezpz.protocol.config import AgentConfig


def hand_over(config: AgentConfig, pipe: int, streams: list[Streams]) -> None:
    """Return only if the server is gone or refuses. Then no rank has started."""
    passed = [0, 1, 2, pipe, *(end for each in streams for end in each.descriptors())]
    # The agent's guard acts only when every copy of its pipe is closed.
    _close_all_but([*passed, config.fork_server])
    request = {
        "config": config.encode(),
        "descriptors": passed,
        "pipe": pipe,
        "streams": streams,
        "environ": dict(os.environ),
    }
    server, theirs = socket.socketpair()
    with contextlib.suppress(OSError), server:
        with theirs:
            socket.send_fds(socket.socket(fileno=config.fork_server), [b"+"], [theirs.fileno()])
        for descriptor in passed:
            socket.send_fds(server, [b"+"], [descriptor])
        server.sendall(b"." + json.dumps(request).encode() + b"\n")
        if server.recv(1):
            try:
                _close_all_but([server.fileno()])
                server.recv(1)
            finally:
                os._exit(0)


def receive_descriptor(connection: socket.socket) -> int | None:
    if not (descriptors := socket.recv_fds(connection, 1, 1)[1]):
        return None
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]


def _close_all_but(kept: list[int]) -> None:
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))}.difference(kept):
        with contextlib.suppress(OSError):  # one was the listing's own
            os.close(descriptor)
