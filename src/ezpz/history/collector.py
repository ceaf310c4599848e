"""The background work of rank 0: find each record's History, and know when no more will come."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ezpz.history import messages
from ezpz.history.mailbox import Inbox
from ezpz.history.recorder import Recorder
from ezpz.history.steps import ANYWHERE, subjects
from ezpz.history.warn import warn

# Seconds without a word after which a rank counts as dead, and without an update after which it
# counts as done.
SILENCE = 5.0
PATIENCE = 10.0
# How long records wait for rank 0 to reach the line that they come from, and how many may.
PARKING = 5.0
MAX_PARKED = 1_000_000

Source = tuple[str, str]  # a History's name and a site


@dataclass(slots=True)
class Peer:
    host: str = ""
    state: str = ""
    heard: float = 0.0
    updated: float = 0.0
    waits: int = 0  # how many messages in a row said so


@dataclass
class Parked:
    since: float
    blocks: list[tuple[int, messages.Block]] = field(default_factory=list)


class Collector:
    def __init__(self, world_size: int, recorders: Mapping[str, Recorder]) -> None:
        self.world_size = world_size
        self.peers = {rank: Peer() for rank in range(1, world_size)}
        self.inbox: Inbox | None = None
        self.hurried = False  # some rank has more than fits in a message
        self._recorders = recorders
        self._routes: dict[Source, Source] = {}
        self._users: dict[Source, set[int]] = {}
        self._parked: dict[Source, Parked] = {}
        self._parked_count = 0

    def collect(self, everything: bool = False) -> None:
        """Merge what has come, and write what is ready."""
        recorders = list(self._recorders.values())
        for recorder in recorders:
            recorder.merge_own(self.world_size)
        now = time.monotonic()
        try:
            self._receive(now)
        finally:
            for source, parked in list(self._parked.items()):
                self._unpark(source, everything or now > parked.since + PARKING)
            for recorder in recorders:
                recorder.write(everything)

    def _receive(self, now: float) -> None:
        self.hurried = False
        for rank, data in self.inbox.take() if self.inbox else ():
            try:
                state, host, blocks = messages.decode(data)
            except ValueError:
                warn("the job's store held a message that is not ezpz's, which is ignored")
                continue
            self.hurried |= len(data) > messages.BATCH_BYTES / 10
            peer = self.peers[rank]
            peer.host, peer.state, peer.heard = host, state, now
            peer.waits = peer.waits + 1 if state == messages.WAITING else 0
            if state == messages.UPDATING:
                peer.updated = now
            for block in blocks:
                self._deliver(rank, block, now)

    def _deliver(self, rank: int, block: messages.Block, now: float) -> None:
        source = block.history, block.site
        if route := self._routes.get(source):
            self._users[route].add(rank)
            merger = self._recorders[route[0]].merger
            for record in block.records:
                merger.add(rank, record if route == source else record._replace(site=route[1]))
        elif self._parked_count < MAX_PARKED:
            self._parked.setdefault(source, Parked(now)).blocks.append((rank, block))
            self._parked_count += len(block.records)
        else:
            warn(f"rank 0 has no History like that of {block.history}, whose records are dropped")

    def _unpark(self, source: Source, overdue: bool) -> None:
        recorder = self._recorders.get(source[0])
        if recorder and (source[1] in recorder.sites or source[1] == ANYWHERE):
            route = source
        elif overdue:
            route = self._twin(source) or source
        else:
            return
        if route[0] in self._recorders:
            self._routes[source] = route
            self._users.setdefault(route, set())
            for rank, block in self._parked.pop(source).blocks:
                self._parked_count -= len(block.records)
                self._deliver(rank, block, 0)

    def _twin(self, source: Source) -> Source | None:
        """Where rank 0 gives the same metrics: the other branch of an `if rank == 0`."""
        blocks = self._parked[source].blocks
        ranks = {rank for rank, _ in blocks}
        names = subjects(name for _, block in blocks[:100] for name in block.names)
        shared = {
            (history, site): len(names & own_names)
            for history, recorder in list(self._recorders.items())
            if history == source[0] or source[0] not in self._recorders
            for site, own_names in recorder.sites.items()
            if names & own_names and ranks.isdisjoint(self._users.get((history, site), ()))
        }
        return max(shared, key=shared.__getitem__, default=None)

    def begin_waiting(self) -> None:
        """A rank that waited a moment ago may have gone on since: it must say so afresh."""
        for peer in self.peers.values():
            peer.waits = 0

    def unsettled(self, since: float, slack: float) -> tuple[list[int], list[int]]:
        """The ranks that may have more to send, and those that seem to be dead."""
        now = time.monotonic()
        working, silent = [], []
        for rank, peer in self.peers.items():
            if peer.state == messages.ENDED or peer.waits >= 2:
                continue
            if now > max(peer.heard, since) + SILENCE + slack:
                silent.append(rank)
            elif now < max(peer.updated, since) + PATIENCE + slack or peer.heard < now - SILENCE:
                working.append(rank)
        return working, silent

    def strays(self) -> list[str]:
        return sorted({history for history, _ in self._parked})
