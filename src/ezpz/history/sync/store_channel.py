"""One key in the job's store for each rank: it fills the key, and rank 0 empties it.

A rank writes only to an empty key and rank 0 clears only full ones, so no message is lost, and the
store holds at most one for each rank even if nobody reads them.
"""

import contextlib
import importlib
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from ezpz.cluster.identity import identity

KEYS_PER_CALL = 4096


class StoreChannel:
    """This rank's connection to the store. Its rank and store may change until there is a group."""

    def __init__(self) -> None:
        self.rank, self.world_size = identity().rank_and_size
        self.store: Any = None
        self.failure_reason = "there is no process group, and no MASTER_ADDR and MASTER_PORT"
        self.broken = False
        self._group_store: Any = None  # kept, so that its server outlives the group
        self._has_group = self._joined = False
        self._earlier: Any = None  # a store from before the group: ranks may still be using it
        # torchrun's store outlives the restarts of its ranks.
        self._prefix = f"ezpz/history/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/"

    @property
    def interval(self) -> float:
        """Seconds between a rank's messages: rank 0 gets at most 4,096 a second.

        Rank 0 pays more for a message than for a record in it, so large jobs send less often.
        """
        if self.world_size <= 1024:
            return 0.25 if self.world_size <= 64 else 1.0
        return max(2.0, self.world_size / 4096)

    def look_for_group(self) -> None:
        if self._has_group or not (c10d := sys.modules.get("torch.distributed.distributed_c10d")):
            return
        # Another thread may be importing torch, or making or destroying the group.
        with contextlib.suppress(AttributeError, KeyError, RuntimeError, ValueError):
            if c10d.is_initialized():
                found = c10d.get_rank(), c10d.get_world_size(), c10d._get_default_store()
                self.rank, self.world_size, self._group_store = found
                self._has_group = True

    def count_collectives(self) -> int:
        """Return how many this rank has begun in the default group; 0 if that is not known."""
        try:
            return int(
                sys.modules["torch.distributed"].group.WORLD._get_sequence_number_for_group()
            )
        except (AttributeError, KeyError, RuntimeError):
            return 0

    def connect(self, without_group: bool) -> None:
        """Open a connection of our own, so that we and the program never queue for each other."""
        self.look_for_group()
        if self._has_group and not self._joined:
            self._earlier, self.store, self.broken, self._joined = self.store, None, False, True
        if self.store or self.broken or self.world_size == 1:
            return
        with self._guard():
            store = self._open(without_group)
            for rank in range(1, self.world_size) if store and self.rank == 0 else ():
                store.compare_set(self._key(rank), "", "")  # reading a missing key would block
            self.store = store

    def _open(self, without_group: bool) -> Any:
        store = self._group_store
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        if hasattr(store, "path"):
            return store  # a FileStore
        if hasattr(store, "port"):
            return _tcp_store(store.host, store.port, serve=False, has_listened=True)
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
        if not (host and port.isdecimal() and (without_group or self._has_group)):
            return None
        serve = self.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        return _tcp_store(host, int(port), serve)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            self.store, self.broken = None, True
            self.failure_reason = "the job's store failed: " + str(error).partition("\n")[0]

    def _live_store(self) -> Any:
        if path := getattr(self.store, "path", None):
            os.stat(path)  # a FileStore would wait minutes for its file to come back
        return self.store

    def _key(self, rank: int) -> str:
        return f"{self._prefix}{rank}"

    def offer(self, message: bytes) -> bytes:
        """Leave a message if the last one has been taken. Return what the key now holds."""
        with self._guard():
            return bytes(self._live_store().compare_set(self._key(self.rank), "", message))
        return b""

    def take(self) -> list[tuple[int, bytes]]:
        """On rank 0, take the messages that wait."""
        full: list[tuple[int, bytes]] = []
        with self._guard():
            for ranks in _batches(range(1, self.world_size) if self.store else ()):
                values = self._live_store().multi_get([self._key(rank) for rank in ranks])
                full += [pair for pair in zip(ranks, values, strict=True) if pair[1]]
        self.put([rank for rank, _ in full], b"")
        return full

    def put(self, ranks: Sequence[int], value: bytes) -> None:
        with self._guard():
            for batch in _batches(ranks if self.store else ()):
                keys = [self._key(rank) for rank in batch]
                self._live_store().multi_set(keys, [value] * len(keys))


def _batches(ranks: Sequence[int]) -> Iterator[Sequence[int]]:
    return (ranks[first : first + KEYS_PER_CALL] for first in range(0, len(ranks), KEYS_PER_CALL))


def _tcp_store(host: str, port: int, serve: bool, has_listened: bool = False) -> Any:
    """Connect to a TCP store, or serve one. None while nothing listens yet."""
    dist = importlib.import_module("torch.distributed")

    if not serve:
        try:  # torch would keep trying, and log each attempt
            socket.create_connection((host, port), timeout=5).close()
        except OSError as error:
            if has_listened and isinstance(error, ConnectionRefusedError):
                raise  # rank 0 has ended
            return None
    # A later init_process_group shares a multi-tenant server.
    options = {"is_master": serve, "multi_tenant": serve, "wait_for_workers": False}
    store = dist.TCPStore(host, port, timeout=timedelta(seconds=30), **options)
    store.set_timeout(timedelta(hours=1))
    return store
