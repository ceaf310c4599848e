"""Schedulers by their names."""

from ezpz.scheduler.interface import TIMEOUT, Scheduler
from ezpz.scheduler.pbs import Pbs
from ezpz.scheduler.slurm import Slurm


def scheduler_named(
    name: str, cluster: str = "", owner: int | None = None, timeout: float = TIMEOUT
) -> Scheduler:
    """Return the scheduler `slurm`, `pbs` or `torque`, for the jobs of `owner` or of this user."""
    return (Slurm if name == "slurm" else Pbs)(name, cluster, owner, timeout)
