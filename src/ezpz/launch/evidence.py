"""What the agents have reported about one attempt. Order is that of arrival: clocks may differ."""

import bisect
import itertools
import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ezpz.launch import abort
from ezpz.launch.protocol import Event
from ezpz.launch.stack import Stack, as_stack, user_place

_NUMBER = re.compile(r"0x[\da-f]+|\d+")
MOST_RANGES = 6


class Failure(NamedTuple):
    rank: int
    kind: str  # error, port, or for a rank that suffered from another: lost, timeout
    cause: str
    hint: str
    stack: Stack
    status: int
    late: bool  # it came after we told the rank to stop
    seconds: float

    def signature(self) -> tuple[str, str]:
        """Equal for ranks that fail alike, though their messages hold their own numbers."""
        cause = self.cause if self.cause.startswith("exit code") else _NUMBER.sub("#", self.cause)
        return cause, str(user_place(self.stack) or "")


class Evidence:
    def __init__(self, hosts: list[str], counts: list[int]) -> None:
        self.hosts = hosts
        self._ends = list(itertools.accumulate(counts))
        self.world_size = self._ends[-1]
        self.reported_hosts: dict[int, str] = {}  # a rank is here once it has started
        self.arrived: set[int] = set()
        self.joined = False
        self.failures: dict[int, Failure] = {}
        self.kinds: set[str] = set()
        self.ended: set[int] = set()
        self.finished: list[int] = []  # ended by themselves, with status 0
        self.stacks: dict[int, Stack | None] = {}  # None from a program that is not Python
        self.vanished: set[int] = set()  # for good, even if they are heard from again
        self.agents_signalled = 0
        self.launcher_said: deque[str] = deque(maxlen=200)
        self.aborts: dict[int, float] = {}  # when a rank was said to abort MPI
        self._known_stacks: dict[Stack, Stack] = {}

    def add(self, rank: int, event: Event, seconds: float) -> None:
        name = event["event"]
        if name == "started":
            ranks = range(rank, rank + event["ranks"])
            self.reported_hosts.update(dict.fromkeys(ranks, str(event["host"])))
        elif name == "arrived":
            self.arrived.add(rank)
        elif name == "joined":
            self.joined = True
        elif name == "failed":
            self._add_failure(rank, event, seconds)
        elif name == "ended":
            self.ended.add(rank)
            if not event["status"] and not event["stopped"] and rank not in self.failures:
                self.finished.append(rank)
        elif name == "stack":
            self.stacks[rank] = self._shared(event["stack"]) if event["python"] else None
        elif name == "signalled":
            self.agents_signalled = self.agents_signalled or event["signal"]

    def add_output(self, output: bytes, seconds: float) -> None:
        self._add_abort(abort.named_in_output(output), seconds)

    def add_launcher_line(self, line: str, seconds: float) -> None:
        self.launcher_said.append(line)
        self._add_abort(abort.named_by_launcher(line), seconds)

    def _add_abort(self, rank: int | None, seconds: float) -> None:
        if rank is not None and rank < self.world_size:
            self.aborts[rank] = seconds

    def _add_failure(self, rank: int, event: Event, seconds: float) -> None:
        failure = Failure(
            rank,
            event["kind"],
            event["cause"],
            event.get("hint", ""),
            self._shared(event.get("stack", ())),
            event["status"],
            event.get("late", False),
            seconds,
        )
        self.failures.setdefault(rank, failure)
        self.kinds.add(failure.kind)

    def _shared(self, places: list[list[str | int]]) -> Stack:
        stack = as_stack(places)
        return self._known_stacks.setdefault(stack, stack)

    def host_of(self, rank: int) -> str:
        return self.reported_hosts.get(rank) or self.hosts[bisect.bisect_right(self._ends, rank)]

    def running(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self.ended]

    def running_on(self, host: str) -> list[int]:
        short = host.partition(".")[0]
        return [rank for rank in self.running() if self.host_of(rank).partition(".")[0] == short]

    def absent_from_rendezvous(self) -> list[int]:
        if self.joined or not self.arrived:
            return []
        return [rank for rank in range(self.world_size) if rank not in self.arrived]

    def name(self, ranks: Iterable[int]) -> str:
        """`rank 3 on node002`, or `ranks 0-2, 5 on node001 and node003`; always one short line."""
        ordered = sorted(ranks)
        hosts = list(dict.fromkeys(map(self.host_of, ordered)))
        where = " and ".join(hosts) if len(hosts) < 3 else f"{len(hosts):,} hosts from {hosts[0]}"
        runs = itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
        spans = [[rank for _, rank in run] for _, run in itertools.islice(runs, MOST_RANGES)]
        text = ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
        if more := len(ordered) - sum(map(len, spans)):
            text += f" and {more:,} more"
        return f"rank{'s' * (len(ordered) > 1)} {text} on {where}"
