"""All that is known about one attempt. Order is that of arrival, as the nodes' clocks differ."""

import bisect
import itertools
import re
import signal
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ezpz.cluster.hosts import host_key
from ezpz.common.signals import ENDING
from ezpz.common.text import name_ranks_on
from ezpz.diagnosis.patterns import Meaning, find
from ezpz.diagnosis.stack import show_place
from ezpz.protocol import messages
from ezpz.protocol.messages import Collective, Event, Failed, Kind, Place, Snapshot, Stack, TimedOut

MOST_LAUNCHER_LINES = 200
KILLED_STATUS = 128 + signal.SIGKILL


class Ending(NamedTuple):
    """What the supervisor itself saw."""

    seconds: float = 0
    launcher_status: int = 0
    signal: int = 0  # that told the launch to end
    agents_signal: int = 0  # that told its agents
    cancelled: bool = False  # by the scheduler: scancel, or the wall time
    node_failed: bool = False  # says the launcher; Slurm then cancels the step
    idle_limit: float = 0  # set if the launch was ended for its silence
    stall_limit: float = 0  # set if it was ended for a long wait in one collective


class Evidence:
    def __init__(self, hosts: list[str], counts: list[int], directory: str = "") -> None:
        self.hosts, self.counts, self.directory = hosts, counts, directory
        self._ends = list(itertools.accumulate(counts))
        self.world_size = self._ends[-1]
        self.agents: dict[int, messages.Started] = {}  # by their first rank
        self.reported_hosts: dict[int, str] = {}  # a rank is here once it has started
        self.arrived: set[int] = set()
        self.joined = False
        self.stopping = False  # `should_stop` was true
        self.warned = False  # the program got a warning signal
        self.failures: dict[int, Failed] = {}
        self.kinds: set[Kind] = set()
        self.timed_out: dict[int, Collective | None] = {}
        self.aborts: set[int] = set()
        self.ended: dict[int, messages.Ended] = {}
        self.finished: list[int] = []  # ended by themselves, with status 0
        self.snapshots: dict[int, Snapshot] = {}
        self.signalled: dict[int, messages.Signalled] = {}  # agents that others told to end
        self.killed: set[int] = set()  # their agents were killed, on nodes that live
        self.vanished: set[int] = set()  # for good, even if they are heard from again
        self.unreachable: set[int] = set()  # their agents cannot connect
        self.launcher_lines: deque[str] = deque(maxlen=MOST_LAUNCHER_LINES)
        self.seconds: dict[tuple[type[Event], int], float] = {}  # when some events arrived
        # For each rank that is a project's own launcher: its latest workers, with their peers.
        self.worlds: dict[int, Evidence] = {}
        self._worlds_by_key: dict[tuple[int, int, int | None], Evidence] = {}
        self._known_stacks: dict[Stack, Stack] = {}

    @property
    def innermost(self) -> "Evidence":
        """That of the workers, while there are some and they are one world; or else this."""
        world = next(iter(self.worlds.values()), self)
        is_one = all(each is world for each in self.worlds.values())
        return world if is_one and len(world.ended) < len(world.agents) else self

    def add_of_worker(self, news: messages.OfWorker, seconds: float) -> "Evidence":
        """Add the event to the evidence on the worker's world, and return that."""
        size, host, event = news.world_size, self.host_of(news.rank), news.event
        key = size, news.start, news.rank if size == news.local_size else None
        if key not in self._worlds_by_key:
            is_even = size == news.local_size * len(self.hosts)
            hosts = self.hosts if is_even else [host]
            counts = [size // len(hosts)] * len(hosts)
            self._worlds_by_key[key] = Evidence(hosts, counts, self.directory)
        world = self._worlds_by_key[key]
        if isinstance(event, messages.Started):
            event, self.worlds[news.rank] = event._replace(host=host), world
        world.add(event, seconds)
        self.stopping = self.stopping or world.stopping
        return world

    def add(self, event: Event, seconds: float) -> None:
        rank = event.rank
        match event:
            case messages.Started():
                self.agents[rank] = event
                self.reported_hosts.update(dict.fromkeys(self.ranks_of(rank), event.host))
            case messages.Rendezvous():
                self.arrived.add(rank)
                self.joined = self.joined or event.joined
            case messages.Stopping():
                self.stopping = True
            case messages.Warned():
                self.warned = True
            case Failed() | TimedOut() | messages.Aborted():
                self._add_trouble(event, seconds)
            case messages.Ended():
                self.ended[rank] = event
                failure = self.failures.get(rank)
                if failure and failure.pending and not event.status:  # an exit handler's doing
                    failure = None
                    del self.failures[rank]
                if not (event.status or event.stopped or (failure and failure.status)):
                    self.finished.append(rank)
            case Snapshot():
                self.snapshots[rank] = event._replace(stack=self._shared(event.stack))
            case messages.Signalled() if event.signal in ENDING and rank not in self.signalled:
                self.signalled[rank], self.seconds[messages.Signalled, rank] = event, seconds
            case messages.AgentKilled():
                self.killed.update(self.ranks_of(rank))
                self._look_for_abort(event.stderr, seconds)

    def add_launcher_line(self, line: str, seconds: float) -> None:
        self.launcher_lines.append(line)
        self._look_for_abort(line, seconds)

    def launcher_said(self, meaning: Meaning) -> list[re.Match[str]]:
        return [found for line in self.launcher_lines if (found := find(meaning, line))]

    def forget_snapshots(self) -> None:
        """Drop the snapshots before new ones, but for failed ranks, which may not answer."""
        if self.innermost is not self and not self.innermost.failures:
            self.innermost.forget_snapshots()
        self.snapshots = {
            rank: snapshot
            for rank, snapshot in self.snapshots.items()
            if rank in self.failures or (rank in self.timed_out and rank in self.ended)
        }

    def _add_trouble(self, event: Failed | TimedOut | messages.Aborted, seconds: float) -> None:
        rank = event.rank
        if isinstance(event, Failed):
            if earlier := self.failures.get(rank):
                if earlier.pending and not event.late:
                    self.failures[rank] = earlier._replace(status=event.status, pending=False)
                return
            if rank not in self.timed_out and not event.late:
                self.snapshots.pop(rank, None)  # from when it was healthy
            self.failures[rank] = event._replace(stack=self._shared(event.stack))
            self.kinds.add(event.kind)
        elif isinstance(event, TimedOut):
            self.timed_out[rank] = event.collective or self.timed_out.get(rank)
        else:
            self.aborts.add(rank)
        self.seconds[type(event), rank] = seconds

    def _look_for_abort(self, text: str, seconds: float) -> None:
        if (found := find(Meaning.ABORT, text)) and int(found["rank"]) < self.world_size:
            self.add(messages.Aborted(int(found["rank"])), seconds)

    def _shared(self, stack: Stack) -> Stack:
        return self._known_stacks.setdefault(stack, stack)

    def ranks_of(self, agent: int) -> range:
        return range(agent, agent + self.agents[agent].ranks if agent in self.agents else agent)

    def host_of(self, rank: int) -> str:
        return self.reported_hosts.get(rank) or self.hosts[bisect.bisect_right(self._ends, rank)]

    def hosts_of(self, ranks: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(map(self.host_of, sorted(ranks))))

    def running(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self.ended]

    def died_of_sigkill(self) -> list[int]:
        return [rank for rank, failure in self.failures.items() if failure.status == KILLED_STATUS]

    def running_on(self, host: str) -> list[int]:
        return self.on_host(self.running(), host)

    def on_host(self, ranks: list[int], host: str) -> list[int]:
        key = host_key(host)
        names = {name for name in set(map(self.host_of, ranks)) if host_key(name) == key}
        return [rank for rank in ranks if self.host_of(rank) in names]

    def absent_from_rendezvous(self) -> list[int]:
        if self.joined or not self.arrived:
            return []
        return [rank for rank in range(self.world_size) if rank not in self.arrived]

    def show(self, place: Place) -> str:
        return show_place(place, self.directory)

    def name(self, ranks: Iterable[int]) -> str:
        """Name the ranks and their hosts in one short line."""
        ordered = sorted(ranks)
        return name_ranks_on(ordered, self.hosts_of(ordered))
