"""A resident's fork server: it imports the `--preload` modules once, for many attempts or trials.

It imports when the first agent asks (`agent/hand_over.py`), in that agent's environment. For each
request it forks a child, which does the rest of a fork server's work.

The modules are imported afresh if a watched file has changed, or a variable or the arguments that
they read. A trial with variables on its line, other interpreter flags or another script folder than
the first also imports them for itself.
"""

import contextlib
import importlib
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from typing import Any

from ezpz.agent import family, placement, spawn
from ezpz.agent.hand_over import receive_descriptor
from ezpz.common.processes import all_processes, descendants
from ezpz.common.signals import ENDING
from ezpz.preload import fork_server, forked_program
from ezpz.preload.import_watch import is_installed
from ezpz.protocol.config import AgentConfig

OWN_FLAGS = sys.orig_argv[1 : -len(sys.argv)]


def main(descriptor: int) -> None:
    """Serve the resident's agents. Only a forked rank returns, when its program has run."""
    door, imports = socket.socket(fileno=descriptor), None
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING)
    while (connection := receive_descriptor(door)) is not None:
        request = ForkRequest(socket.socket(fileno=connection))
        list(family.reap())  # the children that served earlier requests
        is_child = False
        with contextlib.suppress(OSError, ValueError):
            request.read()
            if request.command.interpreter[1:] == OWN_FLAGS:
                imports = imports or Imports(request)
                if imports.are_out_of_date():
                    break  # the resident starts a new server for the next request
                is_alike = imports.depend_on == request.imports_depend_on()
                is_child = is_alike and not fork_server.fork()
        if is_child and imports:  # out here, where nothing catches the program's own errors
            door.close()
            return _run_ranks(request, imports)
        request.close()  # which refuses it, unless a child has it
    os._exit(0)


class ForkRequest:
    """What an agent has sent. Its descriptors have new numbers in this process."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._received: list[int] = []

    def read(self) -> None:
        while (descriptor := receive_descriptor(self.connection)) is not None:
            self._received.append(descriptor)
        line = b""
        while not line.endswith(b"\n") and (data := self.connection.recv(1 << 16)):
            line += data
        self._sent: dict[str, Any] = json.loads(line)
        ours = {-1: -1, **dict(zip(self._sent["descriptors"], self._received, strict=True))}
        self.pipe = ours[self._sent["pipe"]]
        self.streams = [spawn.Streams(*map(ours.__getitem__, s)) for s in self._sent["streams"]]
        self.config = AgentConfig.decode(self._sent["config"])
        self.command = self.config.python_command

    def imports_depend_on(self) -> list[object]:
        return [self.config.preload, forked_program.first_on_path(self.command)]

    def adopt(self) -> None:
        """Take the agent's variables and standard streams."""
        os.environ.clear()
        os.environ.update(self._sent["environ"])
        for standard in range(3):
            os.dup2(self._received[standard], standard)

    def close_standard_streams(self) -> None:
        for _ in range(3):
            os.close(self._received.pop(0))

    def close(self) -> None:
        self.connection.close()
        for descriptor in self._received:
            os.close(descriptor)


class Imports:
    """Imports the modules for the first request, and remembers what a later one must share."""

    def __init__(self, request: ForkRequest) -> None:
        self.depend_on = request.imports_depend_on()
        request.adopt()
        specs = placement.specify_ranks(request.config)
        self.preloaded = fork_server.Preloaded(request.config, specs)
        self._command = request.config.command
        files = _watched_files(request.config.preload) | self.preloaded.watch.files
        self._stamps = {path: _stamp(path) for path in files}
        nothing = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(nothing, standard)
        os.close(nothing)

    def suit(self, request: ForkRequest, first_rank: placement.RankSpec) -> bool:
        """Would they be the same with this request's arguments, and the variables adopted?"""
        if self.preloaded.watch.reads_arguments and request.config.command != self._command:
            return False
        return not self.preloaded.difference(first_rank)

    def are_out_of_date(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _watched_files(modules: Sequence[str]) -> set[str]:
    """All of the user's own modules. An installed package's thousands of files change together."""
    files = {
        name: object.__getattribute__(module, "__dict__").get("__file__")  # wakes no lazy module
        for name, module in list(sys.modules.items())
        if isinstance(module, type(sys))
    }
    return {
        path
        for name, path in files.items()
        if isinstance(path, str) and (name in modules or not is_installed(path))
    }


def _stamp(path: str) -> tuple[int, int, int] | None:
    with contextlib.suppress(OSError):
        about = os.stat(path)
        return about.st_ino, about.st_size, about.st_ctime_ns
    return None


def _run_ranks(request: ForkRequest, imports: Imports) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
    os.setpgid(0, 0)
    family.adopt_orphans()  # so that the agent finds what its ranks leave running
    request.adopt()
    request.close_standard_streams()
    specs = placement.specify_ranks(request.config)
    if not imports.suit(request, specs[0]):
        os._exit(0)
    forked_program.set_arguments(request.command, request.config.command)
    importlib.invalidate_caches()  # the program may have new files
    request.connection.sendall(b"+")
    own = request.connection.detach()
    ranks = fork_server.fork_ranks(
        request.config, specs, request.pipe, request.streams, imports.preloaded, own
    )
    if ranks:
        threading.Thread(target=_kill_with_agent, args=(own,), daemon=True).start()
        fork_server.report_exits(ranks, request.pipe)


def _kill_with_agent(connection: int) -> None:
    """End the ranks when their agent is killed, as its guard does not know them."""
    with contextlib.suppress(OSError):
        os.read(connection, 1)
    family.kill_all(lambda: descendants({os.getpid()}, all_processes()))
