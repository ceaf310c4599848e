"""This process's rank and sizes, read from the variables of the innermost launcher."""

import functools
import os
from collections.abc import Mapping
from typing import NamedTuple

from ezpz.cluster.hosts import read_hostfile
from ezpz.cluster.launchers import RANK_VARIABLES
from ezpz.cluster.slurm import expand_counts
from ezpz.common.processes import environ_of, lineage, read_process
from ezpz.errors import EzpzError

# Slurm numbers its batch, extern and interactive steps from here; none of them is a rank.
FIRST_SPECIAL_STEP = 0xFFFFFFF0
_cached_hosts = functools.cache(read_hostfile)


class Identity(NamedTuple):
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int | None = 1  # None where the launcher does not say
    node_index: int | None = 0
    launcher: str = "none"

    @property
    def rank_and_size(self) -> tuple[int, int]:
        return self.rank, self.world_size


def identity() -> Identity:
    """Return this process's place in its launch; rank 0 of 1 when no launcher started it."""
    found = candidates(os.environ)
    if len({(each.rank_and_size, each.local_rank) for each in found}) > 1:
        return _innermost(found, os.getpid())
    return found[0] if found else Identity()


def candidates(environ: Mapping[str, str]) -> tuple[Identity, ...]:
    """Return what each launcher with variables in `environ` says, innermost first."""
    found: list[Identity] = []
    for launcher in reversed(RANK_VARIABLES):
        try:
            candidate = read_identity(launcher, environ, outer=found)
        except EzpzError:
            # What an outer launcher left behind need not make sense.
            inner = list(RANK_VARIABLES)[: list(RANK_VARIABLES).index(launcher)]
            if not any(_is_present(name, environ) for name in inner):
                raise
            continue
        if candidate:
            found.insert(0, candidate)
    return tuple(found)


def read_identity(
    launcher: str, environ: Mapping[str, str], outer: list[Identity] | None = None
) -> Identity | None:
    """Return what one launcher says, or None if it did not start this process."""
    if not _is_present(launcher, environ):
        return None
    names = RANK_VARIABLES[launcher]
    rank, size, local_rank, local_size, node = (_number(name, environ) for name in names)
    if launcher == "srun" and node is not None:
        counts = expand_counts(environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
        local_size = counts[node] if node < len(counts) else None
    if launcher == "pals" and size is None:
        size = _pals_world_size(environ, local_size)
    assert rank is not None and size is not None
    if rank >= size:
        raise EzpzError(
            f"{names.rank}={rank} does not fit in a world of {size} ({names.world_size})",
            "unset the stale variable, or start the program with ezpz_launch",
        )
    if local_rank is None:
        # A wrapper script copied the rank and the size, and left the rest to its launcher.
        local_rank = 0
        if source := next((o for o in outer or () if o.rank_and_size == (rank, size)), None):
            local_rank, local_size, node = source.local_rank, source.local_size, source.node_index
    if size == 1:
        local_size, node = 1, 0
    return Identity(rank, size, local_rank, local_size, node, launcher)


def _is_present(launcher: str, environ: Mapping[str, str]) -> bool:
    names = RANK_VARIABLES[launcher]
    if not environ.get(names.rank):
        return False
    if launcher == "pals":
        return True
    if launcher == "hydra" and names.local_rank not in environ:
        return False  # srun --mpi=pmi2 and Cray's PMI set PMI_RANK too
    if launcher == "srun" and not _is_slurm_task(environ):
        return False
    return any(environ.get(name) for name in names.world_size.split())


def _is_slurm_task(environ: Mapping[str, str]) -> bool:
    step = environ.get("SLURM_STEP_ID", "")
    if not step.isdecimal() or int(step) >= FIRST_SPECIAL_STEP:
        return False
    if "SLURM_PTY_PORT" in environ and environ["SLURM_PROCID"] == "0":
        # `srun --pty bash` looks like rank 0, and steps started from it inherit the variable.
        return _is_task_without_terminal()
    return True


def _is_task_without_terminal() -> bool:
    """Look at the process that Slurm started, since `setsid` takes a descendant's terminal away."""
    task = os.environ.get("SLURM_TASK_PID", "")
    process = read_process(int(task) if task.isdecimal() else os.getpid())
    if not process or process.has_terminal:
        return False
    return any(each.name.startswith("slurmstepd") for each in lineage(process.pid))


def _number(names: str, environ: Mapping[str, str]) -> int | None:
    for name in names.split():
        value = environ.get(name, "").strip()
        if value.isdecimal():
            return int(value)
        if value and (name, value) != ("LOCAL_RANK", "-1"):  # Hugging Face's "not distributed"
            raise EzpzError(f"{name}={value!r} is not a whole number", f"unset {name}")
    return None


def _pals_world_size(environ: Mapping[str, str], local_size: int | None) -> int:
    """Work out the size that PALS may not give, assuming an even launch on all the job's nodes."""
    hosts = len(_cached_hosts(environ.get("PBS_NODEFILE", "")))
    if not hosts or not local_size:
        raise EzpzError(
            "PALS started this rank, and does not say how many ranks there are",
            "start it with ezpz_launch, or export WORLD_SIZE",
        )
    return hosts * local_size


@functools.cache
def _innermost(found: tuple[Identity, ...], pid: int) -> Identity:
    """Walk up the process tree, to find the launcher whose variables were set last."""
    for process in lineage(pid):
        if process.name.startswith("slurmstepd"):
            step = next((other for other in found if other.launcher == "srun"), found[0])
            # `srun env RANK=... WORLD_SIZE=...` may join several steps into one world.
            joined = found[0].launcher == "torchrun" and found[0].world_size > step.world_size
            return found[0] if joined else step
        environ = environ_of(process.pid)
        if environ is None:
            break
        for candidate in found:
            variables = RANK_VARIABLES[candidate.launcher]
            names = f"{variables.rank} {variables.world_size} {variables.local_rank}".split()
            if any(environ.get(name) != os.environ.get(name) for name in names):
                return candidate
    return found[0]
