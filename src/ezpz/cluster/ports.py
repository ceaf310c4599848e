"""Choosing and holding ports: the ranks' MASTER_PORT, and the supervisor's own."""

import contextlib
import errno
import os
import socket

from ezpz.cluster.master import PORTS
from ezpz.errors import EzpzError

PORT_TRIES = 20


class PortTaken(EzpzError):
    pass


def choose_port() -> int:
    """Return a port that is free here, usually on rank 0's host. Its agent checks it again."""
    for _ in range(PORT_TRIES):
        port = PORTS[int.from_bytes(os.urandom(4), "big") % len(PORTS)]
        with contextlib.suppress(OSError):
            _hold(port).close()
            break
    return port


def claim_master_port(port: int, is_ours: bool) -> socket.socket | None:
    """Check that rank 0 can listen on it. One that we chose is held, so no other launch does."""
    try:
        if is_ours:
            return _hold(port)
        with any_address_socket() as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(("", port))
            trial.listen()
        return None
    except OSError as error:
        taken = "is taken" if error.errno == errno.EADDRINUSE else "cannot be used"
        raise PortTaken(
            f"port {port} (MASTER_PORT) {taken}: {error.strerror}",
            "unset MASTER_PORT, and ezpz chooses a free one",
        ) from None


def any_address_socket() -> socket.socket:
    """Make a socket for IPv4 and IPv6 together, where the machine has both."""
    with contextlib.suppress(OSError):
        both = socket.socket(socket.AF_INET6)
        both.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        return both
    return socket.socket()


def _hold(port: int) -> socket.socket:
    """Bind exclusively, then let torch's store, which sets SO_REUSEADDR, bind beside us."""
    holder = any_address_socket()
    try:
        holder.bind(("", port))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    except OSError:
        holder.close()
        raise
    if os.uname().sysname != "Linux":  # elsewhere the store could not bind while we hold it
        holder.close()
    return holder
