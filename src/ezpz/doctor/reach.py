"""After a failed all-reduce, on every node: can it call the master, and be called back?

The calls use the port of torch's store, and carry no data.
"""

import contextlib
import os
import socket
import threading
import time

from ezpz.doctor.child import tell
from ezpz.doctor.finding import Situation


def main(situation: Situation) -> None:
    master, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    seconds = situation.patience / 2
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(
        ("", port), family=family, backlog=4096, dualstack_ipv6=both
    ) as server:
        server.settimeout(seconds)
        if os.environ["RANK"] == "0":
            tell(master=True)
            _call_back(server, port, int(os.environ["WORLD_SIZE"]) - 1, seconds)
        elif fault := _call(master, port, seconds):
            tell(fault=f"cannot connect to {master} ({fault})")
        else:
            try:
                server.accept()[0].close()
            except TimeoutError:
                tell(fault=f"accepts no connection from {master}")
    tell(done=True)


def _call(host: str, port: int, seconds: float) -> str:
    """Why it failed, or nothing. A refusal may only mean that the other has yet to start."""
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
