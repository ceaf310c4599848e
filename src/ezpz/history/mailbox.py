"""One key in the job's store for each rank: it fills the key, and rank 0 empties it.

A rank writes only to an empty key and rank 0 clears only full ones, so no message is lost, and the
store holds at most one for each rank even if nobody reads them.
"""

import os
import socket
import sys
from datetime import timedelta
from typing import Any

CLOSED = b"closed"
KEYS_PER_CALL = 4096


def default_group() -> tuple[int, int, Any] | None:
    """The rank, size and store of the program's process group, if it has one now."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    try:
        if c10d is None or not c10d.is_initialized():
            return None
        return c10d.get_rank(), c10d.get_world_size(), c10d._get_default_store()
    except (AttributeError, KeyError, RuntimeError, ValueError):
        return None  # another thread is importing torch, or making or destroying the group


def connect(rank: int, group_store: Any, may_host: bool) -> Any:
    """A connection of our own, so that we and the program never queue behind each other.

    Returns None while there is no store to connect to.
    """
    store = group_store
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if hasattr(store, "port"):
        return _tcp_store(store.host, store.port)
    if hasattr(store, "path"):
        return store  # a FileStore
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
    if not host or not port.isdecimal():
        return None
    if rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        # A later init_process_group shares a multi-tenant server.
        return _tcp_store(host, int(port), is_master=True, multi_tenant=True) if may_host else None
    return _tcp_store(host, int(port))


def _tcp_store(host: str, port: int, **options: bool) -> Any:
    from torch.distributed import TCPStore

    if not options:
        try:  # torch would keep trying, and log each attempt
            socket.create_connection((host, port), timeout=5).close()
        except OSError:
            return None
    store = TCPStore(host, port, timeout=timedelta(seconds=30), wait_for_workers=False, **options)
    store.set_timeout(timedelta(hours=1))
    return store


def key(rank: int) -> str:
    # torchrun's store outlives the restarts of its ranks.
    return f"ezpz/history/1/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{rank}"


def offer(store: Any, rank: int, message: bytes) -> bytes:
    """Leave a message if the last one has been taken. Returns what the key now holds."""
    return bytes(store.compare_set(key(rank), "", message))


class Inbox:
    """Rank 0's end."""

    def __init__(self, store: Any, world_size: int) -> None:
        self._store = store
        self._keys = [key(rank) for rank in range(world_size)]
        for name in self._keys[1:]:
            store.compare_set(name, "", "")  # reading a key that does not exist would block

    def take(self) -> list[tuple[int, bytes]]:
        messages = []
        for first in range(1, len(self._keys), KEYS_PER_CALL):
            values = self._store.multi_get(self._keys[first : first + KEYS_PER_CALL])
            full = [(rank, bytes(value)) for rank, value in enumerate(values, first) if value]
            self._set([rank for rank, _ in full], b"")
            messages += full
        return messages

    def close(self, ranks: list[int]) -> None:
        """Tell these ranks to stop sending: the store is about to go."""
        self._set(ranks, CLOSED)

    def _set(self, ranks: list[int], value: bytes) -> None:
        for first in range(0, len(ranks), KEYS_PER_CALL):
            keys = [self._keys[rank] for rank in ranks[first : first + KEYS_PER_CALL]]
            self._store.multi_set(keys, [value] * len(keys))
