"""The background work of rank 0: take the ranks' messages, and find each record's History."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ezpz.history.sync import messages
from ezpz.history.sync.peers import Peers
from ezpz.history.sync.recorder import Recorder
from ezpz.history.sync.steps import ANYWHERE, Record, measurements
from ezpz.history.sync.store_channel import StoreChannel
from ezpz.history.warn import warn

# Records wait until rank 0 reaches their source line. These limit the wait, and their number.
HOLD_UNMATCHED = 5.0
MAX_PARKED = 1_000_000

UpdateSource = tuple[str, str]  # a History's name, and a call site (see steps.py)


class Parked(NamedTuple):
    """Records from a source that rank 0 has not reached yet."""

    since: float
    records: list[tuple[int, Record]]  # each with its rank


class Collector:
    def __init__(self, channel: StoreChannel, recorders: Mapping[str, Recorder]) -> None:
        self.peers = Peers()
        self._channel = channel
        self._recorders = recorders
        self._routes: dict[
            UpdateSource, UpdateSource
        ] = {}  # from another rank's source to rank 0's
        self._users: dict[UpdateSource, set[int]] = {}  # the ranks that send to each of rank 0's
        self._parked: dict[UpdateSource, Parked] = {}
        self._parked_count = 0

    def collect(self, finish: Collection[Recorder]) -> bool:
        """Merge what has come, and write what is ready. Return whether much more may wait."""
        taken = self._channel.take()
        recorders, now = list(self._recorders.values()), time.monotonic()
        for recorder in recorders:  # first, so that rows are in the order of rank 0's updates
            if recorder.shared and recorder.queue:
                self.peers.own_update = now
            recorder.merge_own(self._channel.world_size)
        if self._channel.store or taken:
            self.peers.expect(self._channel.world_size, now)
        for rank, data in taken:
            self._receive(rank, data, now)
        for source, parked in list(self._parked.items()):
            self._unpark(source, overdue=bool(finish) or now > parked.since + HOLD_UNMATCHED)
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

    def _deliver(self, rank: int, source: UpdateSource, record: Record) -> None:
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

    def _unpark(self, source: UpdateSource, overdue: bool) -> None:
        recorder = self._recorders.get(source[0])
        if recorder and (source[1] in recorder.sites or source[1] == ANYWHERE):
            route = source
        elif overdue:
            route = self._counterpart(source) or source
        else:
            return
        if route[0] in self._recorders:
            self._routes[source] = route
            self._users.setdefault(route, set())
            for rank, record in self._parked.pop(source).records:
                self._parked_count -= 1
                self._deliver(rank, source, record)

    def _counterpart(self, source: UpdateSource) -> UpdateSource | None:
        """Find rank 0's source for records from a line that rank 0 never runs.

        That happens with `if rank == 0 ... else` around `update` or `History()`. The match is the
        source that shares the most metric names, and that these ranks do not use themselves.
        """
        known, line = source[0] in self._recorders, source[1].partition("<")[0]
        records = self._parked[source].records[:100]
        ranks = {rank for rank, _ in records}
        names = measurements({name for _, record in records for name in record.names})
        shared = {
            (history, site): len(names & own_names)
            for history, recorder in list(self._recorders.items())
            for site, own_names in recorder.sites.items()
            if (history == source[0] if known else site.partition("<")[0] == line)
            if names & own_names and ranks.isdisjoint(self._users.get((history, site), ()))
        }
        return max(shared, key=shared.__getitem__, default=None)

    def unmatched(self) -> list[str]:
        """Return the Histories of other ranks that have no match here."""
        return sorted({history for history, _ in self._parked})
