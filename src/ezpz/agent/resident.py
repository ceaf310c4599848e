"""The agent that stays on its node, and forks an ordinary agent for each attempt or trial.

The forks are in the launcher's own task, so its signals and limits reach their ranks.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time
import traceback
from typing import NoReturn

from ezpz.agent import environment, family, placement, start
from ezpz.agent.link import Link, LinkState
from ezpz.agent.loop import LONGEST_SLEEP, SIGNALS
from ezpz.agent.uplink import addresses_of, own_host
from ezpz.cluster import inherited
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.processes import send_signal
from ezpz.common.signals import ENDING, SignalPipe
from ezpz.errors import EzpzError
from ezpz.protocol import messages
from ezpz.protocol.config import RUN_COMMAND, RUN_DIR, SECRET, AgentConfig
from ezpz.protocol.messages import Start


def main(port: int, encoded_config: list[str]) -> NoReturn:
    """A config with a command is the first attempt, which waits for no connection."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    config = AgentConfig.decode(encoded_config)
    try:
        node = placement.find_ranks(config)[0].node_index or 0
    except EzpzError:
        start.main(config)  # which says why
    resident = Resident(config, port, node)
    if config.command:
        resident.start(Start(0, encoded_config))
    os._exit(resident.run())


class Resident:
    def __init__(self, config: AgentConfig, port: int, node: int) -> None:
        self._node, self._launcher = node, LAUNCHERS[config.launcher]
        self._link = Link(addresses_of(config), port, os.environ[SECRET], node, messages.CONTROL)
        serves_mpi = any(name.startswith(("PMI", "PALS_", "OMPI_COMM_")) for name in os.environ)
        started = messages.Started(node, 1, own_host(config), serves_mpi=serves_mpi)
        self._link.send(messages.encode(started))
        self._signals = SignalPipe(SIGNALS)
        self._agents: dict[int, int] = {}  # the number of each one's start, by its process id
        self._fork_server = 0
        self._to_fork_server = -1
        self._stays, self._has_connected, self._status = True, False, 0

    def run(self) -> int:
        """Serve until it is dismissed and its agents have ended. Return its exit status."""
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        while self._agents or self._stays:
            self._step()
        if self._fork_server:
            send_signal(self._fork_server, signal.SIGKILL)
            os.waitpid(self._fork_server, 0)
        return self._status

    def start(self, order: Start) -> None:
        config = AgentConfig.decode(order.config)._replace(node=order.node)
        config = config._replace(addresses=addresses_of(config))  # while the launcher's is known
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            if config.preload and order.shares_imports:
                self._keep_fork_server(order, config)
                config = config._replace(fork_server=self._to_fork_server)
            if not (pid := os.fork()):
                try:
                    self._enter(order)
                    start.main(config)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
            self._agents[pid] = order.number
        except OSError:  # a limit on processes or memory
            traceback.print_exc()
            self._report(order.number, 1)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _step(self) -> None:
        link, poll = self._link, select.poll()
        poll.register(self._signals, select.POLLIN)
        if self._stays:
            poll.register(2, 0)  # a pipe whose reader is gone reports an error
        if link.fileno() >= 0:
            poll.register(link, link.events())
        ready = dict(poll.poll(max(min(link.due - time.monotonic(), LONGEST_SLEEP), 0) * 1000))
        for command in link.advance(ready.get(link.fileno(), 0)):
            self._obey(command)
        for number in self._signals.take():
            self._on_signal(number)
        self._has_connected |= link.state is LinkState.UP
        if 2 in ready or (link.unreachable and not self._has_connected):
            self._stays = False
            link.abandon()

    def _obey(self, command: messages.Message) -> None:
        match command:
            case Start():
                self.start(command)
            case messages.Kill(number):
                for pid in (pid for pid, own in self._agents.items() if own == number):
                    send_signal(pid, signal.SIGKILL)  # its guard ends the ranks
            case messages.AllEnded():
                self._stays = False
                self._status = self._status if self._agents else 0

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._reap()
            return
        self._stays &= number not in ENDING
        for pid in () if self._launcher.signals_all_processes else self._agents:
            send_signal(pid, number)

    def _reap(self) -> None:
        for pid, status in family.reap():
            if pid in self._agents:
                self._report(self._agents.pop(pid), status if status >= 0 else 128 - status)
            elif pid == self._fork_server:
                self._fork_server = 0
                os.close(self._to_fork_server)

    def _report(self, number: int, status: int) -> None:
        self._status = status
        self._link.send(messages.encode(messages.Exited(self._node, number, status)))

    def _enter(self, order: Start) -> None:
        """In a fork, leave the resident behind, and take the variables of the start."""
        os.setpgid(0, 0)  # a launcher may signal its task's group, and the resident passes that on
        family.die_with_parent()  # as a launcher's task that is killed takes its ranks with it
        self._signals.close()
        with contextlib.suppress(OSError):
            os.close(self._link.fileno())
        # With the launcher's variables, a trial's MPI would look for the other residents.
        dropped = [] if order.node is None else inherited.set_by_launchers(os.environ)
        for name, value in (dict.fromkeys(dropped) | dict(order.env)).items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def _keep_fork_server(self, order: Start, config: AgentConfig) -> None:
        if self._fork_server:
            return
        ours, theirs = (end.detach() for end in socket.socketpair())
        if not (pid := os.fork()):
            try:
                # `ezpz kill` must not take it, and so every trial's ranks, for the first trial's.
                names = {name: os.environ.get(name, "") for name in (RUN_DIR, RUN_COMMAND)}
                self._enter(order)
                environment.adopt_environment(config)
                os.environ.update(names | {SECRET: ""})
                os.set_inheritable(theirs, True)
                os.execv(sys.executable, start.python_for(config, "staying", str(theirs)))
            finally:
                os._exit(127)
        os.close(theirs)
        self._fork_server, self._to_fork_server = pid, ours
