"""A process on each node that imports the `--preload` modules once, for many attempts or trials.

It runs in a launch of its own (`supervisor/warm_launch.py`), because a scheduler kills whatever
a launch leaves behind. It imports when the first agent asks (`warm_client.py`), in that agent's
environment. For each request it forks a child, which does the rest of a fork server's work.
"""

import _socket
import contextlib
import importlib
import json
import os
import signal
import sys
import threading
from typing import Any

from ezpz.agent import family, placement, spawn
from ezpz.agent.warm_client import INT_SIZE, address, is_own_user
from ezpz.common.processes import all_processes, descendants
from ezpz.common.python_command import read_python_command
from ezpz.common.signals import ENDING, WARNINGS
from ezpz.preload import fork_server, forked_program
from ezpz.preload.import_watch import is_installed
from ezpz.protocol.config import AgentConfig

BACKLOG, REQUEST_TIMEOUT = 1024, 10.0
OUT_OF_DATE = 3  # a server's exit status
OWN_PYTHON = [sys.executable, *sys.orig_argv[1 : -len(sys.argv)]]  # with its flags


def main(name: str) -> None:
    """Keeps a server running. Only a forked rank returns from here, when its program has run."""
    signal.pthread_sigmask(signal.SIG_BLOCK, (*ENDING, *WARNINGS))
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(address(name))
    listener.listen(BACKLOG)
    all_gone, in_use = os.pipe()
    while server := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(server, 0)[1])
        if status not in (OUT_OF_DATE, -signal.SIGKILL):
            listener.close()
            os.close(in_use)
            os.read(all_gone, 1)  # the end of this launch would kill ranks that still run
            os._exit(0)
    os.close(all_gone)
    request, imports = _serve(listener)
    _run_ranks(request, imports, in_use)


class ForkRequest:
    """What an agent has sent. Its descriptors have new numbers in this process."""

    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection
        self._received: list[int] = []

    def read(self) -> None:
        self.connection.settimeout(REQUEST_TIMEOUT)
        while rights := self.connection.recvmsg(1, _socket.CMSG_SPACE(INT_SIZE))[1]:
            self._received.append(int.from_bytes(rights[0][2], sys.byteorder))
            os.set_inheritable(self._received[-1], False)
        line = b""
        while not line.endswith(b"\n") and (data := self.connection.recv(1 << 16)):
            line += data
        self.connection.settimeout(None)
        self._sent: dict[str, Any] = json.loads(line)
        ours = {-1: -1, **dict(zip(self._sent["descriptors"], self._received, strict=True))}
        self.pipe = ours[self._sent["pipe"]]
        self.streams = [spawn.Streams(*map(ours.__getitem__, s)) for s in self._sent["streams"]]
        self.config = AgentConfig.decode(self._sent["config"])
        command = read_python_command(self.config.command)
        assert command
        self.command = command
        os.chdir(self._sent["directory"])

    def imports_depend_on(self) -> list[object]:
        first_on_path = forked_program.first_on_path(self.command)
        return [self.config.preload, self._sent["directory"], first_on_path]

    def suits_this_python(self) -> bool:
        return [self._sent["python"], *self.command.interpreter[1:]] == OWN_PYTHON

    def adopt(self) -> None:
        """Take the agent's variables, CPUs and standard streams."""
        os.environ.clear()
        os.environ.update(self._sent["environ"])
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, self._sent["cpus"])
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


def _watched_files(modules: list[str]) -> set[str]:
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


def _serve(listener: _socket.socket) -> tuple[ForkRequest, Imports]:
    """Returns in the child that is forked for a request. Closing a connection refuses it."""
    imports = None
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING)
    while True:
        request = ForkRequest(_socket.socket(fileno=listener._accept()[0]))  # type: ignore[attr-defined]
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        with contextlib.suppress(OSError, ValueError):
            if is_own_user(request.connection):
                request.read()
                if request.suits_this_python():
                    imports = imports or Imports(request)
                    if imports.are_out_of_date():
                        os._exit(OUT_OF_DATE)
                    if imports.depend_on == request.imports_depend_on() and not fork_server.fork():
                        listener.close()
                        return request, imports
        request.close()


def _run_ranks(request: ForkRequest, imports: Imports, in_use: int) -> None:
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
    own = (request.connection.detach(), in_use)
    ranks = fork_server.fork_ranks(
        request.config, specs, request.pipe, request.streams, imports.preloaded, own
    )
    if ranks:
        threading.Thread(target=_kill_with_agent, args=(own[0],), daemon=True).start()
        fork_server.report_exits(ranks, request.pipe)


def _kill_with_agent(connection: int) -> None:
    """A scheduler that kills the agent's launch does not reach ranks in this one."""
    with contextlib.suppress(OSError):
        os.read(connection, 1)
    family.kill_all(lambda: descendants({os.getpid()}, all_processes()))
