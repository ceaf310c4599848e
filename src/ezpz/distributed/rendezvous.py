"""The rendezvous, and finding the ranks of this node. The work is linear in the world size."""

import contextlib
import itertools
import os
import socket
import threading
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, PrefixStore, Store, TCPStore

from ezpz.cluster import network
from ezpz.cluster.agent_link import agent_pipe
from ezpz.cluster.identity import Identity
from ezpz.distributed import master
from ezpz.distributed.logs import get_logger
from ezpz.errors import EzpzError

# Longer than torch's 600 s for NCCL, which ends healthy jobs while one rank prepares data or saves.
DEFAULT_TIMEOUT = 3600
SILENT_SECONDS = 60
NAME_SERVER_SECONDS = 10  # retry look-ups this long: a busy name server drops some

_rendezvous_count = itertools.count()
# Stores are kept after cleanup(), or a fast rank's next set-up could reach one that is closing.
_stores: dict[tuple[str, int], Store] = {}


class NodePlace(NamedTuple):
    number: int
    ranks: list[int]


def as_timeout(seconds: timedelta | float | str | None) -> timedelta:
    if isinstance(seconds, timedelta):
        return seconds
    origin = "TORCH_DDP_TIMEOUT" if seconds is None else "timeout"
    given = os.environ.get(origin) or DEFAULT_TIMEOUT if seconds is None else seconds
    with contextlib.suppress(ValueError, OverflowError):
        if float(given) > 0:
            return timedelta(seconds=float(given))
    raise ValueError(f"{origin}={given!r} is no time limit\n  fix: give seconds, such as 3600")


def node_name(me: Identity) -> str:
    return socket.gethostname() if me.node_index is None else f"#{me.node_index}"


def group_by_node(names: Iterable[str]) -> dict[str, NodePlace]:
    """Number the nodes and list their ranks, given each rank's node name in rank order."""
    nodes: dict[str, NodePlace] = {}
    for rank, name in enumerate(names):
        nodes.setdefault(name, NodePlace(len(nodes), [])).ranks.append(rank)
    return nodes


def rendezvous(me: Identity, port: int | str | None, timeout: timedelta) -> tuple[Store, NodePlace]:
    """Export the master's address and port, and wait there for every rank."""
    address, number = master.master_address(me), master.master_port(me, port)
    if str(number) != os.environ.get("MASTER_PORT", "").strip():
        os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)  # torchrun listens on its own port
    os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(number))
    if me.world_size == 1:
        return HashStore(), NodePlace(0, [0])

    reminder = threading.Timer(SILENT_SECONDS, _say_waiting, (me, address, number, timeout))
    if me.local_rank == 0 and agent_pipe() is None:  # under ezpz launch, the supervisor warns
        reminder.start()
    try:
        # A restart, or a set-up after cleanup(), must not read the keys of the one before.
        prefix = f"ezpz/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_rendezvous_count)}"
        store = PrefixStore(prefix, _connect(address, number, me, timeout))
        node = _find_node(store, me)
    finally:
        reminder.cancel()
    if len(node.ranks) < me.world_size:
        _avoid_loopback(store, me, node, address)
    return store, node


def _connect(address: str, port: int, me: Identity, timeout: timedelta) -> Store:
    if (address, port) not in _stores:
        serves = me.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        if not serves:
            _await_listener(address, port, me.world_size, timeout.total_seconds())
        try:
            _stores[address, port] = TCPStore(
                address,
                port,
                is_master=serves,
                timeout=timeout,
                multi_tenant=True,  # RPC opens a store on the same port
                use_libuv=os.environ.get("USE_LIBUV", "1") == "1",
            )
        except RuntimeError as error:
            if "address already in use" not in str(error).lower():
                raise
            raise EzpzError(
                f"port {port} on {socket.gethostname()} is taken (EADDRINUSE for the TCPStore)",
                "choose another with MASTER_PORT, or setup_torch(port=...) if the program names it",
            ) from error
    _stores[address, port].set_timeout(timeout)
    return _stores[address, port]


def _await_listener(address: str, port: int, world_size: int, limit: float) -> None:
    """Poll until rank 0 listens. Torch's own client sleeps up to a second between its tries."""
    start = time.monotonic()
    while True:
        try:
            return socket.create_connection((address, port), min(limit, 10)).close()
        except OSError as error:
            waited = time.monotonic() - start
            if isinstance(error, socket.gaierror) and waited > min(limit, NAME_SERVER_SECONDS):
                raise EzpzError(
                    f"MASTER_ADDR={address} is unknown on {socket.gethostname()}",
                    master.SET_ADDRESS,
                ) from error
            if waited > limit:
                raise dist.DistNetworkError(
                    f"timed out at the rendezvous: rank 0 did not answer at {address}:{port}"
                ) from error
        time.sleep(min(max(0.01, waited / 50, world_size / 5000), 1))


def _find_node(store: Store, me: Identity) -> NodePlace:
    store.set(f"rank/{me.rank}", node_name(me))
    if me.rank == 0:
        for name, node in group_by_node(_node_names(store, me.world_size)).items():
            store.set(f"node/{name}", " ".join(map(str, [node.number, *node.ranks])))
    number, *ranks = map(int, store.get(f"node/{node_name(me)}").split())
    return NodePlace(number, ranks)


def _node_names(store: Store, size: int) -> list[str]:
    keys = [f"rank/{rank}" for rank in range(size)]
    try:
        return [name.decode() for name in store.multi_get(keys)]
    except RuntimeError as error:
        absent = [str(rank) for rank, key in enumerate(keys) if not store.check([key])]
        shown = [*absent[:10], "..."] if len(absent) > 10 else absent
        raise dist.DistStoreError(
            f"timed out at the rendezvous: {len(absent)} of {size} ranks did not come "
            f"({', '.join(shown)})\n"
            "  fix: see that every rank reaches setup_torch(), or raise TORCH_DDP_TIMEOUT"
        ) from error


def _avoid_loopback(store: Store, me: Identity, node: NodePlace, master_host: str) -> None:
    """Name an interface for gloo and RPC if our name is loopback, which peers cannot reach."""
    if (node.number, node.ranks[0]) == (1, me.rank):
        store.set("master", network.resolve(master_host))  # as it is seen from another node
    own = network.resolve(socket.gethostname())
    if own and not network.is_loopback(own):
        return
    address = store.get("master").decode()
    if address and (interface := network.interface_towards(address)):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        os.environ.setdefault("TP_SOCKET_IFNAME", interface)


def _say_waiting(me: Identity, address: str, port: int, timeout: timedelta) -> None:
    get_logger(__name__, rank_zero_only=False).warning(
        f"still waiting for all {me.world_size} ranks to meet at MASTER_ADDR={address}, "
        f"MASTER_PORT={port}; giving up after {timeout.total_seconds():g} s"
    )
