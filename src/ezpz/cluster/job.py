"""The allocation, as the shell library exported it."""

import functools
import os
from collections.abc import Mapping
from typing import NamedTuple

from ezpz.cluster.hosts import read_hostfile
from ezpz.cluster.inherited import job_key
from ezpz.cluster.library import ask


class Job(NamedTuple):
    scheduler: str  # slurm, pbs or none
    id: str  # empty outside a job
    machine: str  # the table entry's name; empty on a machine that is not in the table
    machine_title: str
    num_hosts: int
    gpus_per_host: int
    gpu_type: str
    hostfile: str
    hosts_path: str

    def hosts(self) -> list[str]:
        hosts = read_hostfile(self.hosts_path)  # empty on other nodes: the file is node-local
        return hosts or read_hostfile(_ask(job_key(os.environ))["EZPZ_JOB_HOSTS"])


def current_job() -> Job:
    """Read the library's exports, or run the library if they are absent or another job's."""
    key = job_key(os.environ)
    return read_job(os.environ if os.environ.get("EZPZ_JOB_KEY") == key else _ask(key))


def read_job(exports: Mapping[str, str]) -> Job:
    return Job(
        scheduler=exports.get("EZPZ_JOB_SCHEDULER", "none"),
        id=exports.get("EZPZ_JOB_ID", ""),
        machine=exports.get("EZPZ_JOB_MACHINE", ""),
        machine_title=exports.get("EZPZ_JOB_MACHINE_TITLE", ""),
        num_hosts=int(exports.get("NHOSTS") or 1),
        gpus_per_host=int(exports.get("NGPU_PER_HOST") or 0),
        gpu_type=exports.get("GPU_TYPE", ""),
        hostfile=exports.get("HOSTFILE", ""),
        hosts_path=exports.get("EZPZ_JOB_HOSTS", ""),
    )


@functools.cache
def _ask(key: str) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in ask("job")["export"])
