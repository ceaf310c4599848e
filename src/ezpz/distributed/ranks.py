"""This rank's place in its launch: valid before set-up, and without importing torch."""

import socket
import sys

from ezpz.cluster.identity import Identity, identity


def place() -> Identity:
    """Return what the launcher says, or the shape of the program's own group (`mp.spawn`)."""
    me = identity()
    dist = sys.modules.get("torch.distributed")
    if dist and hasattr(dist, "is_initialized") and dist.is_initialized():
        rank, size = dist.get_rank(), dist.get_world_size()
        if (rank, size) != me.rank_and_size:
            return Identity(rank, size, me.local_rank, local_size=None, node_index=None)
    return me


def get_rank() -> int:
    """Return this process's rank among all; 0 when alone."""
    return place().rank


def get_local_rank() -> int:
    """Return this process's rank on its node; 0 when alone."""
    return place().local_rank


def get_world_size(*, total: bool = False, in_use: bool = False) -> int:
    """Return the number of ranks in use, or with `total` the job's nodes times accelerators."""
    if total:
        from ezpz.cluster.job import current_job

        job = current_job()
        return job.num_hosts * job.gpus_per_host or place().world_size
    return place().world_size


def get_node_index() -> int:
    """Return this node's number. Before set-up under a bare mpiexec, nodes are taken as even."""
    me = place()
    return me.rank // (me.local_size or me.world_size) if me.node_index is None else me.node_index


def query_environment() -> dict[str, int]:
    """Return the world size, the rank and the local rank."""
    me = place()
    return {"world_size": me.world_size, "rank": me.rank, "local_rank": me.local_rank}


def get_hostname() -> str:
    """Return this node's name, in lower case."""
    return socket.gethostname().lower()
