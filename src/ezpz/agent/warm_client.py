"""Asking this node's warm server for the ranks, in place of starting a fork server.

The agent's child does this. It then stays for as long as the ranks do, so to the agent it is an
ordinary fork server. On the socket it sends each descriptor with one byte, and then a line of JSON.
"""

import _socket
import contextlib
import json
import os
import sys
import time

from ezpz.protocol.config import AgentConfig

# The server's launcher may be a little later than ours.
CONNECT_TIMEOUT, CONNECT_POLL = 3.0, 0.01
INT_SIZE = 4


def address(name: str) -> str:
    """An abstract one: it leaves no file behind."""
    return f"\0ezpz-{name}"


def is_own_user(connection: _socket.socket) -> bool:
    """Anybody on the node can connect to an abstract address, or take it first."""
    peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 3 * INT_SIZE)
    _pid, user, _group = memoryview(peer).cast("I")
    return user == os.geteuid()


def hand_over(config: AgentConfig, pipe: int, streams: list[list[int]]) -> None:
    """Returns only if the server is gone or refuses, and then no rank has started."""
    passed = [0, 1, 2, pipe, *(end for each in streams for end in each if end >= 0)]
    _close_all_but(passed)  # the agent's guard acts only when every copy of its pipe is closed
    request = {
        "config": config.encode(),
        "descriptors": passed,
        "pipe": pipe,
        "streams": streams,
        "python": sys.executable,
        "environ": dict(os.environ),
        "cpus": sorted(os.sched_getaffinity(0)),
    }
    with contextlib.suppress(OSError), contextlib.closing(_connect(config.warm_server)) as server:
        if not is_own_user(server):
            return
        request["directory"] = os.getcwd()
        for descriptor in passed:
            number = descriptor.to_bytes(INT_SIZE, sys.byteorder)
            server.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number)])
        server.sendall(b"." + json.dumps(request).encode() + b"\n")
        if server.recv(1):
            try:
                _close_all_but([server.fileno()])
                server.recv(1)
            finally:
                os._exit(0)


def _connect(name: str) -> _socket.socket:
    deadline = time.monotonic() + CONNECT_TIMEOUT
    server = _socket.socket(_socket.AF_UNIX)
    server.setblocking(False)
    while server.connect_ex(address(name)) and time.monotonic() < deadline:
        time.sleep(CONNECT_POLL)
    server.setblocking(True)
    return server  # if it is not connected, it has no peer and fails `is_own_user`


def _close_all_but(kept: list[int]) -> None:
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))}.difference(kept):
        with contextlib.suppress(OSError):  # one was the listing's own
            os.close(descriptor)
