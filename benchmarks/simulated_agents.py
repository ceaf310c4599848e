"""Stands in for mpiexec: thousands of agents, without ranks, that talk to the real supervisor.

Each has the real agent's link, over loopback. They live in a few processes, since one process may
not open enough files. After a healthy while one reports a failure, and figures.json is written.
"""

import json
import multiprocessing
import os
import select
import sys
import time
from pathlib import Path

import psutil

from ezpz.agent.link import Link, LinkState
from ezpz.protocol import messages
from ezpz.protocol.config import SECRET, AgentConfig

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from slow.simulated import wide_job

PROCESSES, CONNECTING_AT_ONCE = 4, 200
HEALTHY_SECONDS = 30


class Agents:
    def __init__(self, config: AgentConfig, ranks: range) -> None:
        self.config, self.ranks = config, ranks
        secret = os.environ[SECRET]
        self.links = {
            r: Link(["127.0.0.1"], config.port, secret, r, messages.CONTROL) for r in ranks
        }
        self.stopped_at: dict[int, float] = {}
        self._poll = select.epoll()
        self._rank_of: dict[int, int] = {}
        self._began, self._heartbeats = time.monotonic(), 0
        (self._usage,), self._usages = wide_job(1, 1, 60), 0
        self._usage_interval = messages.usage_interval(ranks.stop, 0)

    def send(self, message: messages.Event) -> None:
        self.links[message.rank].send(messages.encode(message))

    def connect(self) -> None:
        for start in range(0, len(self.ranks), CONNECTING_AT_ONCE):
            ranks = self.ranks[start : start + CONNECTING_AT_ONCE]
            for rank in ranks:
                self.send(messages.Started(rank, 1, f"host{rank}"))
                link = self.links[rank]
                link.advance()
                self._rank_of[link.fileno()] = rank
                self._poll.register(link, link.events())
            while any(self.links[rank].state is not LinkState.UP for rank in ranks):
                self.serve()
            for rank in ranks:  # so that the supervisor holds as much as it will later
                self.send(self._usage._replace(rank=rank))

    def serve(self) -> None:
        """Send what is due, spread evenly, and take what has arrived."""
        due = int((time.monotonic() - self._began) / self.config.heartbeat * len(self.ranks))
        for number in range(self._heartbeats, due):
            self.links[self.ranks[number % len(self.ranks)]].heartbeat()
        self._heartbeats = due
        due = int((time.monotonic() - self._began) / self._usage_interval * len(self.ranks))
        for number in range(self._usages, due):
            rank = self.ranks[number % len(self.ranks)]
            if self.links[rank].state is LinkState.UP:
                self.send(self._usage._replace(rank=rank))
        self._usages = due
        for descriptor, ready in self._poll.poll(0.002, len(self.ranks)):
            rank = self._rank_of[descriptor]
            link = self.links[rank]
            events = link.events()
            for command in link.advance(ready):
                if isinstance(command, messages.Stop):
                    self.stopped_at.setdefault(rank, time.monotonic())
                elif isinstance(command, messages.TakeSnapshot):
                    self.send(messages.Snapshot(rank, python=False))
            assert link.state is not LinkState.DOWN or rank in self.stopped_at, link.problem
            if link.state is not LinkState.DOWN and link.events() != events:
                self._poll.modify(link, link.events())


def simulate(config: AgentConfig, ranks: range, shared, pipe) -> None:
    agents = Agents(config, ranks)
    agents.connect()
    pipe.send("connected")
    while len(agents.stopped_at) < len(ranks):
        if 0 in ranks and shared.fail.is_set() and not shared.failed_at.value:
            shared.failed_at.value = time.monotonic()
            agents.send(messages.Failed(0, messages.Kind.ERROR, 1, "ValueError: loss is nan"))
        agents.serve()
    pipe.send(max(agents.stopped_at.values()))
    pipe.recv()  # the others are still being timed
    for rank in ranks:
        agents.send(messages.Ended(rank, -15 if rank else 1, stopped=bool(rank)))
        agents.send(messages.Finished(rank))
    while any(link.backlog and link.state is LinkState.UP for link in agents.links.values()):
        agents.serve()


class Shared:
    def __init__(self) -> None:
        self.fail = multiprocessing.Event()
        self.failed_at = multiprocessing.Value("d")


def main() -> None:
    count, config = int(sys.argv[sys.argv.index("-n") + 1]), AgentConfig.decode(sys.argv[-1:])
    supervisor, shared, pipes = psutil.Process().parent(), Shared(), []
    for first in range(PROCESSES):
        ours, theirs = multiprocessing.Pipe()
        arguments = (config, range(first, count, PROCESSES), shared, theirs)
        multiprocessing.Process(target=simulate, args=arguments).start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()
    time.sleep(2)
    supervisor.cpu_percent()
    time.sleep(HEALTHY_SECONDS)
    figures = {"cores": supervisor.cpu_percent() / 100, "bytes": supervisor.memory_info().rss}
    shared.fail.set()
    figures["seconds"] = max(pipe.recv() for pipe in pipes) - shared.failed_at.value
    Path("figures.json").write_text(json.dumps(figures))
    for pipe in pipes:
        pipe.send("end")


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    main()
