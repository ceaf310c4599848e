"""Where ranks meet, when their launcher does not say. Each must work out the same answer alone."""

import os
import socket
import zlib

from ezpz.cluster import launchers
from ezpz.cluster.hosts import first_host, read_hostfile
from ezpz.cluster.identity import Identity
from ezpz.cluster.inherited import job_key
from ezpz.cluster.master import PORTS, address_of
from ezpz.cluster.network import LOOPBACK, is_loopback, own_address_towards, resolve
from ezpz.errors import EzpzError

SET_ADDRESS = "export MASTER_ADDR as rank 0's host on every rank, or start with ezpz_launch"


def master_address(me: Identity) -> str:
    try:
        return _find_address(me)
    except EzpzError:
        launchers.end_launch_on_failure(me.launcher)
        raise


def _find_address(me: Identity) -> str:
    # An IPv6 address may come in brackets, as it stands in a URL.
    preset = os.environ.get("MASTER_ADDR", "").strip().removeprefix("[").removesuffix("]")
    if me.local_size == me.world_size:
        return preset or LOOPBACK
    if preset and me.launcher == "torchrun":  # several of its "nodes" may share a host
        return preset
    host = preset or _first_host_of_launch(me.launcher)
    if not host:
        raise EzpzError(
            f"MASTER_ADDR is not set, and rank {me.rank} cannot tell rank 0's host", SET_ADDRESS
        )
    if not preset:
        host = address_of(host, os.environ.get("EZPZ_MASTER_SUFFIX", ""))
    if me.local_rank == 0:
        _check_address(host, me, guessed=not preset)
    return host


def master_port(me: Identity, port: int | str | None) -> int:
    origin = "MASTER_PORT" if port is None else "port"
    given = (os.getenv(origin) or None) if port is None else port
    if given is None:
        return _port_of_launch(me.launcher)
    if not (str(given).strip().isdecimal() and 0 < int(given) < 65536):
        raise ValueError(f"{origin}={given!r} is no port\n  fix: give a number from 1024 to 65535")
    return int(given)


def _first_host_of_launch(launcher: str) -> str:
    if launcher in launchers.STEP_STARTS_AT_RANK_0 and (step := os.getenv("SLURM_STEP_NODELIST")):
        return _first_host_by_arbitrary_order() or first_host(step)
    key = job_key(os.environ)
    hostfile = os.getenv("HOSTFILE", "") if os.getenv("EZPZ_JOB_KEY", key) == key else ""
    listed = next(iter(read_hostfile(hostfile)), "")
    if not listed and (job := os.environ.get("SLURM_JOB_NODELIST")):
        return first_host(job)
    return listed or next(iter(read_hostfile(os.getenv("PBS_NODEFILE", ""))), "")


def _first_host_by_arbitrary_order() -> str:
    """Return the first host of `srun -m arbitrary`, whose order the step's sorted list lacks."""
    if not os.environ.get("SLURM_DISTRIBUTION", "").startswith("arbitrary"):
        return ""
    listed = read_hostfile(os.environ.get("SLURM_HOSTFILE", ""))
    nodes = next(iter(listed), os.environ.get("SLURM_ARBITRARY_NODELIST", ""))
    return nodes and first_host(nodes).partition("*")[0]


def _check_address(host: str, me: Identity, guessed: bool) -> None:
    """Fail if `host` cannot be rank 0's node. Each node's first rank checks this."""
    address = resolve(host)
    if me.rank and me.local_size and is_loopback(address):
        raise EzpzError(
            f"MASTER_ADDR would be {host}, which on {socket.gethostname()} is the loopback address "
            f"{address}, but rank 0 is on another node",
            SET_ADDRESS,
        )
    is_own = is_loopback(address) or own_address_towards(address) == address
    if guessed and address and is_own != (me.rank == 0):
        raise EzpzError(
            f"MASTER_ADDR is not set, and rank 0 is not on the first host, {host}", SET_ADDRESS
        )


def _port_of_launch(launcher: str) -> int:
    step = os.getenv("SLURM_STEP_ID") if launcher in launchers.RANKS_ARE_A_SLURM_STEP else ""
    return PORTS[(zlib.crc32(launchers.launch_id(launcher).encode()) + int(step or 0)) % len(PORTS)]
