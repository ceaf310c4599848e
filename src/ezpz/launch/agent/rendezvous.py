"""On rank 0's node: make sure that the other ranks can meet it at MASTER_ADDR:MASTER_PORT."""

import contextlib
import errno
import os
import socket

from ezpz.errors import EzpzError
from ezpz.launch.protocol import Orders


class PortTaken(EzpzError):
    kind = "port"


def prepare(orders: Orders) -> socket.socket | None:
    """Our own port is held until the agent ends, so that no other launch chooses it."""
    port = int(os.environ["MASTER_PORT"])
    try:
        if orders.own_port:
            return hold_port(port)
        _try_listening(port)
        return None
    except OSError as error:
        taken = "is taken" if error.errno == errno.EADDRINUSE else "cannot be used"
        raise PortTaken(
            f"port {port} (MASTER_PORT) {taken}: {error.strerror}",
            "unset MASTER_PORT, and ezpz chooses a free one",
        ) from None


def hold_port(port: int) -> socket.socket:
    """Bind exclusively, then let torch's store, which sets SO_REUSEADDR, bind beside us."""
    holder = _any_address_socket()
    try:
        holder.bind(("", port))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    except OSError:
        holder.close()
        raise
    if os.uname().sysname != "Linux":  # only Linux shares a bound port so
        holder.close()
    return holder


def _try_listening(port: int) -> None:
    with _any_address_socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind(("", port))
        trial.listen()


def _any_address_socket() -> socket.socket:
    with contextlib.suppress(OSError):
        both = socket.socket(socket.AF_INET6)
        both.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        return both
    return socket.socket()
