"""One run of the launcher for many attempts or trials: a resident agent on each node.

A thread serves the residents. Whoever wants agents started sends it one end of a socket, and then
a request. The answer is `+` or `-`, and then lines of `STATUS TEXT`: the first whose STATUS is not
`-` ends it. To close the socket kills those agents.
"""

import contextlib
import itertools
import json
import os
import selectors
import socket
import threading
import time

from ezpz.cluster import inherited
from ezpz.cluster.hosts import first_host, same_host
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.diagnosis.evidence import KILLED_STATUS
from ezpz.diagnosis.patterns import Meaning, find
from ezpz.plan.plan import Plan
from ezpz.protocol import messages
from ezpz.protocol.config import SECRET, AgentConfig
from ezpz.supervisor.address import Listener
from ezpz.supervisor.launcher_process import LAUNCHER_GRACE, LauncherProcess, grace_of
from ezpz.supervisor.server import Server

TICK, EXIT_POLL = 0.2, 0.005
# In a trial, this has the launcher's place: `ezpz kill` and the supervisor's guard find it.
_STAND_IN = f"""trap '' HUP INT TERM USR1 USR2
while read -r status text; do
  [ -z "$text" ] || printf '%s\\n' "$text" >&2
  [ "$status" = - ] || exit "$status"
done
exit {KILLED_STATUS}"""
_OF_A_LOST_NODE = (Meaning.NODE_DOWN, Meaning.TASK_KILLED, Meaning.OUT_OF_MEMORY)


class _Client:
    def __init__(self, end: socket.socket, nodes: set[int]) -> None:
        self.end, self.nodes, self.status = end, nodes, 0  # the nodes whose agents still run

    def tell(self, status: object, text: str = "") -> None:
        with contextlib.suppress(OSError):
            self.end.send(f"{status} {text}\n".encode(), socket.MSG_DONTWAIT)


class Residents:
    """With a command in `config`, they start the `first` attempt at once. A sweep's has none."""

    def __init__(
        self, plan: Plan, config: AgentConfig, env: dict[str, str], listener: Listener, stdin: int
    ) -> None:
        assert listener.socket
        self.line, self._hosts, self._env = plan.line, plan.hosts, env
        self._launcher, self._is_shared = LAUNCHERS[plan.launcher], not config.command
        flags = self._launcher.survival_flags if self._is_shared else ()
        role = ["resident", str(listener.port), *config.encode()]
        argv = [*plan.line, *flags, *plan.forward_flags, *plan.agent, *role]
        self.step = LauncherProcess(argv, env, stdin, grace_of(plan), config.one_stream)
        self.all_came = threading.Event()  # or never will
        self.serves_mpi = False
        self._nodes: dict[str, int] = {}  # that have connected, and are not lost
        self._away: set[int] = set()
        self._clients: dict[int, _Client] = {}
        self._numbers = itertools.count()
        self._is_dismissed = False
        self._selector = selectors.DefaultSelector()
        count = len(plan.hosts)
        self._server = Server(listener.socket, env[SECRET], self._selector, self, None, count)
        self._door, self._inside = socket.socketpair()
        self._selector.register(self._inside, selectors.EVENT_READ)
        if self._is_shared:
            for pipe, stream in zip(reversed(self.step.pipes), (2, 1), strict=False):
                self._selector.register(pipe, selectors.EVENT_READ, stream)
        else:
            self.first, theirs = socket.socketpair()
            self._add(theirs, set(range(count)))
        self._thread = threading.Thread(target=self._serve, name="ezpz-residents", daemon=True)
        self._thread.start()

    def start(self, plan: Plan, config: AgentConfig, env: dict[str, str]) -> socket.socket | None:
        """Start an agent on each of the plan's hosts. Return None if one has no resident."""
        changes: dict[str, str | None] = dict.fromkeys(self._env.keys() - env.keys())
        changes |= env.items() - self._env.items()
        if self._is_shared:
            config = config._replace(per_node=True)
            changes |= {name: env[name] for name in inherited.set_by_launchers(env)}
            changes |= _step_variables(plan) if self._launcher.is_slurm_step else {}
        # A module may read a line's own variables as it is imported.
        shares_imports = not (plan.trial and plan.trial.variables)
        request = [plan.hosts, config.encode(), list(changes.items()), None, shares_imports]
        ours, theirs = socket.socketpair()
        with contextlib.suppress(OSError):
            with theirs:
                socket.send_fds(self._door, [b"+"], [theirs.fileno()])
            ours.sendall(json.dumps(request).encode() + b"\n")
            if ours.recv(1) == b"+":
                return ours
        ours.close()
        return None

    def leave(self) -> None:
        """In a trial's fork, close the end that only the thread may hold."""
        self._inside.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._door.send(b".")
        self._thread.join(LAUNCHER_GRACE)
        self.step.close()
        self._thread.join()
        self._door.close()
        for pipe in self.step.pipes:
            os.close(pipe)

    def on_event(self, event: messages.Event) -> None:
        if isinstance(event, messages.Started):
            # Slurm orders a step's nodes its own way, so there a node's number does not name it.
            is_named = self._launcher.is_slurm_step and event.host in self._hosts
            self._nodes[event.host if is_named else self._hosts[event.rank]] = event.rank
            self.serves_mpi |= event.serves_mpi
            if len(self._nodes) == len(self._hosts):
                self.all_came.set()
        elif isinstance(event, messages.Exited) and (client := self._clients.get(event.number)):
            client.nodes.discard(event.rank)
            client.status = client.status or event.status
            if not client.nodes:
                client.tell(client.status)
            elif client.nodes.isdisjoint(self._nodes.values()):  # only the launcher hears of those
                self._send(set(range(len(self._hosts))), messages.AllEnded())

    def on_heard(self, agent: int) -> None:
        self._away.discard(agent)

    def on_disconnected(self, agent: int) -> None:
        self._away.add(agent)  # it connects again, if it lives

    def _serve(self) -> None:
        try:
            while not (self._is_dismissed and self.step.status() is not None):
                self._step()
        finally:
            self.all_came.set()
            for end in (self._inside, *(client.end for client in self._clients.values())):
                end.close()
            self._server.close()
            self._selector.close()

    def _step(self) -> None:
        ready = self._selector.select(EXIT_POLL if self._is_dismissed else TICK)
        for key, _ in ready:
            if key.fileobj is self._inside:
                self._admit()
            elif isinstance(key.data, int):
                self._show(key.fd, key.data)
            elif isinstance(key.data, tuple):  # a client has closed its end
                client = self._clients.pop(*key.data)
                self._send(client.nodes, messages.Kill(*key.data))
                self._selector.unregister(client.end)
                client.end.close()
            else:
                self._server.handle(key.data, time.monotonic())
        self._server.drop_strangers(time.monotonic())
        if not ready and (status := self.step.status()) is not None:
            self.all_came.set()
            self._lose(set(range(len(self._hosts))), status)

    def _admit(self) -> None:
        _, descriptors, *_ = socket.recv_fds(self._inside, 1, 1)
        if not descriptors:
            self._is_dismissed = True
            self._send(set(range(len(self._hosts))), messages.AllEnded())
            return
        end = socket.socket(fileno=descriptors[0])
        end.set_inheritable(False)
        with contextlib.suppress(OSError, ValueError), end.makefile("rb") as file:
            hosts, *fields = json.loads(file.readline())
            nodes = {self._nodes.get(host, -1) for host in hosts}
            can_start = nodes.isdisjoint({-1, *self._away}) and self.step.status() is None
            end.send(b"+" if can_start else b"-")
            if can_start:
                order = messages.Start(self._add(end, nodes), *fields)
                for place, host in enumerate(hosts):
                    node = place if self._is_shared else None
                    self._server.send(self._nodes[host], order._replace(node=node))
                return
        end.close()

    def _add(self, end: socket.socket, nodes: set[int]) -> int:
        number = next(self._numbers)
        self._clients[number] = _Client(end, nodes)
        self._selector.register(end, selectors.EVENT_READ, (number,))
        return number

    def _send(self, nodes: set[int], command: messages.Command) -> None:
        for node in nodes:
            self._server.send(node, command)

    def _show(self, pipe: int, stream: int) -> None:
        """Print what a sweep's launcher says, and tell the trials that it concerns."""
        if not (data := os.read(pipe, 1 << 16)):
            self._selector.unregister(pipe)
        with contextlib.suppress(OSError):
            os.write(stream, data)
        for line in data.decode(errors="replace").splitlines() if stream == 2 else ():
            found = next(filter(None, (find(each, line) for each in _OF_A_LOST_NODE)), None)
            if found and found.lastgroup:
                host = first_host(found["host"])
                nodes = {node for name, node in self._nodes.items() if same_host(name, host)}
                self._lose(nodes, KILLED_STATUS, line)
            elif find(Meaning.CANCELLED, line):
                for client in self._clients.values():
                    client.tell("-", line)

    def _lose(self, nodes: set[int], status: int, line: str = "") -> None:
        self._nodes = {host: node for host, node in self._nodes.items() if node not in nodes}
        for client in self._clients.values():
            if client.nodes & nodes:
                client.nodes -= nodes
                client.tell(status, line)


class Round:
    """An attempt on its launch's own residents, in the form of a `LauncherProcess`."""

    def __init__(self, residents: Residents, client: socket.socket) -> None:
        self._step, self._client = residents.step, client
        self.pid, self.pipes = self._step.pid, list(map(os.dup, self._step.pipes))
        self.agents_status: int | None = None

    def status(self) -> int | None:
        with contextlib.suppress(OSError, IndexError):
            said = self._client.recv(16, socket.MSG_DONTWAIT)
            self.agents_status = int(said.split()[0]) if self._step.status() is None else None
        return self._step.status() if self.agents_status is None else self.agents_status

    def close(self) -> None:
        if self.agents_status is None:
            self._step.close()
        self._client.close()


def stand_in(client: socket.socket, env: dict[str, str], one_stream: bool) -> LauncherProcess:
    """Start a trial's launcher: a shell that ends when the trial's agents have."""
    return LauncherProcess(["/bin/sh", "-c", _STAND_IN], env, client.detach(), 0, one_stream)


def _step_variables(plan: Plan) -> dict[str, str]:
    """Return those that describe a whole step, as a step of this trial alone would have them."""
    nodes = str(len(plan.hosts))
    sizes = dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), nodes)
    hosts = ",".join(plan.hosts)
    return sizes | {"SLURM_NPROCS": str(plan.world_size), "SLURM_STEP_NODELIST": hosts}
