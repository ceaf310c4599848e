"""The background work of rank 0: take the ranks' messages, and find each record's History."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ezpz.history import messages
from ezpz.history.mailbox import Link
from ezpz.history.peers import Peers
from ezpz.history.recorder import Recorder
from ezpz.history.steps import ANYWHERE, Record, subjects
from ezpz.history.warn import warn

# Seconds that records wait for rank 0 to reach the line that they come from, and how many may.
PARKING = 5.0
MAX_PARKED = 1_000_000

Source = tuple[str, str]  # a History's name and a site


class Parked(NamedTuple):
    since: float
    records: list[tuple[int, Record]]  # each with its rank


class Collector:
    def __init__(self, link: Link, recorders: Mapping[str, Recorder]) -> None:
        self.peers = Peers()
        self._link = link
        self._recorders = recorders
        self._routes: dict[Source, Source] = {}
        self._users: dict[Source, set[int]] = {}
        self._parked: dict[Source, Parked] = {}
        self._parked_count = 0

    def collect(self, finish: Collection[Recorder]) -> bool:
        """Merge what has come, and write what is ready. Returns whether much more may wait."""
        taken = self._link.take()
        recorders, now = list(self._recorders.values()), time.monotonic()
        for recorder in recorders:  # first, so that rows are in the order of rank 0's updates
            if recorder.shared and recorder.queue:
                self.peers.own_update = now
            recorder.merge_own(self._link.world_size)
        if self._link.store or taken:
            self.peers.expect(self._link.world_size, now)
        for rank, data in taken:
            self._receive(rank, data, now)
        for source, parked in list(self._parked.items()):
            self._unpark(source, overdue=bool(finish) or now > parked.since + PARKING)
        for recorder in recorders:
            recorder.write(final=recorder in finish)
        return any(len(data) > messages.BATCH_BYTES / 10 for _, data in taken)

    def _receive(self, rank: int, data: bytes, now: float) -> None:
        try:
            message = messages.decode(data)
        except ValueError:
            warn("the job's store held a message that is not ezpz's, which is ignored")
            return
        self.peers[rank].hear(message, now)
        for history, record in message.records:
            self._deliver(rank, (history, record.site), record)

    def _deliver(self, rank: int, source: Source, record: Record) -> None:
        if route := self._routes.get(source):
            self._users[route].add(rank)
            routed = record if route == source else record._replace(site=route[1])
            self._recorders[route[0]].merger.add(rank, routed)
        elif self._parked_count < MAX_PARKED:
            if source not in self._parked:
                self._parked[source] = Parked(time.monotonic(), [])
            self._parked[source].records.append((rank, record))
            self._parked_count += 1
        else:
            warn("other ranks have a History that rank 0 has not, whose records are dropped")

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
            for rank, record in self._parked.pop(source).records:
                self._parked_count -= 1
                self._deliver(rank, source, record)

    def _twin(self, source: Source) -> Source | None:
        """Rank 0's side of an `if rank == 0 ... else`, around `update` or around `History()`."""
        known, line = source[0] in self._recorders, source[1].partition("<")[0]
        records = self._parked[source].records[:100]
        ranks = {rank for rank, _ in records}
        names = subjects({name for _, record in records for name in record.names})
        shared = {
            (history, site): len(names & own_names)
            for history, recorder in list(self._recorders.items())
            for site, own_names in recorder.sites.items()
            if (history == source[0] if known else site.partition("<")[0] == line)
            if names & own_names and ranks.isdisjoint(self._users.get((history, site), ()))
        }
        return max(shared, key=shared.__getitem__, default=None)

    def strays(self) -> list[str]:
        """The Histories of other ranks that have no match here."""
        return sorted({history for history, _ in self._parked})
