"""Asking the resident's fork server for the ranks, in place of starting another one.

The agent's child does this. It then stays for as long as the ranks do, so to the agent it is an
ordinary fork server. On the socket it sends each descriptor with one byte, and then a line of JSON.
"""

import _socket
import contextlib
import json
import os
import sys

from ezpz.protocol.config import AgentConfig

INT_SIZE = 4


def hand_over(config: AgentConfig, pipe: int, streams: list[list[int]]) -> None:
    """Return only if the server is gone or refuses. Then no rank has started."""
    passed = [0, 1, 2, pipe, *(end for each in streams for end in each if end >= 0)]
    # The agent's guard acts only when every copy of its pipe is closed.
    _close_all_but([*passed, config.fork_server])
    request = {
        "config": config.encode(),
        "descriptors": passed,
        "pipe": pipe,
        "streams": streams,
        "environ": dict(os.environ),
    }
    server, theirs = _socket.socketpair()
    with contextlib.suppress(OSError), contextlib.closing(server):
        with contextlib.closing(theirs):
            _send_descriptor(_socket.socket(fileno=config.fork_server), theirs.fileno())
        for descriptor in passed:
            _send_descriptor(server, descriptor)
        server.sendall(b"." + json.dumps(request).encode() + b"\n")
        if server.recv(1):
            try:
                _close_all_but([server.fileno()])
                server.recv(1)
            finally:
                os._exit(0)


def receive_descriptor(connection: _socket.socket) -> int | None:
    if not (rights := connection.recvmsg(1, _socket.CMSG_SPACE(INT_SIZE))[1]):
        return None
    descriptor = int.from_bytes(rights[0][2], sys.byteorder)
    os.set_inheritable(descriptor, False)
    return descriptor


def _send_descriptor(connection: _socket.socket, descriptor: int) -> None:
    number = descriptor.to_bytes(INT_SIZE, sys.byteorder)
    connection.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number)])


def _close_all_but(kept: list[int]) -> None:
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))}.difference(kept):
        with contextlib.suppress(OSError):  # one was the listing's own
            os.close(descriptor)
