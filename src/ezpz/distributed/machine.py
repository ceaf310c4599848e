"""The machine and the job. Unlike the rank getters, these may have to ask the shell library."""

import json
import os
from typing import Any

from ezpz.cluster.hosts import read_hostfile
from ezpz.cluster.job import current_job
from ezpz.cluster.library import ask
from ezpz.distributed import ranks
from ezpz.distributed.logs import get_logger
from ezpz.errors import EzpzError

Hostfile = str | os.PathLike[str] | None


def get_machine(hostname: str | None = None) -> str:
    """Return the machine's name, such as "Aurora"; the host name where the table knows none."""
    if hostname is None:
        return current_job().machine_title or ranks.get_hostname()
    return ask("machine_of_host", hostname).text("title") or hostname


def get_scheduler() -> str:
    """Return PBS, SLURM or UNKNOWN."""
    scheduler = current_job().scheduler
    return "UNKNOWN" if scheduler == "none" else scheduler.upper()


def get_num_nodes(hostfile: Hostfile = None) -> int:
    """Return the number of distinct hosts in the job, or in `hostfile`."""
    return current_job().num_hosts if hostfile is None else len(_hosts(hostfile))


def get_gpus_per_node() -> int:
    """Return the accelerators that the job holds on each node; 0 if it has none."""
    return current_job().gpus_per_host


def get_dist_info(verbose: bool | None = None, hostfile: Hostfile = None) -> dict[str, Any]:
    """Return the job's shape and this rank's place in it, ready for JSON."""
    from ezpz.distributed import devices

    job, me = current_job(), ranks.place()
    hosts = job.hosts() if hostfile is None else _hosts(hostfile)
    gpus = len(hosts) * job.gpus_per_host
    info = {
        "DEVICE": devices.get_torch_device(),
        "DEVICE_ID": str(devices.get_device()),
        "DISTRIBUTED_BACKEND": devices.get_torch_backend(),
        "GPUS_PER_NODE": job.gpus_per_host,
        "HOSTS": hosts,
        "HOSTFILE": job.hostfile if hostfile is None else os.fspath(hostfile),
        "HOSTNAME": ranks.get_hostname(),
        "LOCAL_RANK": me.local_rank,
        "MACHINE": get_machine(),
        "NUM_NODES": len(hosts),
        "NGPUS": gpus,
        "NODE_ID": ranks.get_node_index(),
        "RANK": me.rank,
        "SCHEDULER": get_scheduler(),
        "WORLD_SIZE_TOTAL": gpus or me.world_size,
        "WORLD_SIZE_IN_USE": me.world_size,
        "world_size": me.world_size,
    }
    if verbose:
        get_logger(__name__).info(json.dumps(info, indent=2))
    return info


def print_dist_setup(hostfile: Hostfile = None, display: bool = True) -> str:
    """Return a line on this rank's host, device and place. Each rank logs it if `display`."""
    from ezpz.distributed import devices

    me = ranks.place()
    line = (
        f"host={ranks.get_hostname()} device={devices.get_device()} "
        f"backend={devices.get_torch_backend()} rank={me.rank}/{me.world_size} "
        f"local_rank={me.local_rank}/{me.local_size or '?'} node={ranks.get_node_index()}"
    )
    if hostfile is not None:
        line += f"/{get_num_nodes(hostfile)}"
    if display:
        get_logger(__name__, rank_zero_only=False).info(line)
    return line


def _hosts(hostfile: str | os.PathLike[str]) -> list[str]:
    if hosts := read_hostfile(hostfile):
        return hosts
    raise EzpzError(f"hostfile '{hostfile}' is missing or empty", "name a file with a host a line")
