"""After a failed all-reduce, on every node: can it call the master, and be called back?

The calls use the port of torch's store, and carry no data.
"""

import contextlib
import os
import socket
import threading
import time

from ezpz.common.records import emit
from ezpz.doctor.finding import CheckContext


def main(context: CheckContext) -> None:
    master, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    seconds = context.silence_limit / 2
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    server = socket.create_server(("", port), family=family, backlog=4096, dualstack_ipv6=both)
    with server:
        server.settimeout(seconds)
        if os.environ["RANK"] == "0":
            emit(master=True)
            _call_back(server, port, int(os.environ["WORLD_SIZE"]) - 1, seconds)
        elif fault := _call(master, port, seconds):
            emit(fault=f"cannot connect to {master} ({fault})")
        else:
            try:
                server.accept()[0].close()
            except TimeoutError:
                emit(fault=f"accepts no connection from {master}")
    emit(done=True)


def _call(host: str, port: int, seconds: float) -> str:
    """Connect, and return why that failed, if it did. It retries, as the peer may be starting."""
    end = time.monotonic() + seconds
    while True:
        try:
            socket.create_connection((host, port), seconds).close()
            return ""
        except OSError as error:
            if time.monotonic() > end:
                return error.strerror or str(error)
            time.sleep(0.1)


def _call_back(server: socket.socket, port: int, callers: int, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        for _ in range(callers):
            connection, address = server.accept()
            connection.close()
            threading.Thread(target=_call, args=(address[0], port, seconds)).start()
