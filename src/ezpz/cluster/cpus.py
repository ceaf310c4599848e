"""Which CPUs a rank runs on, and how many threads fit them."""

import os

from ezpz.errors import EzpzError

HIGHEST_CPU = 65535


def allowed_cpus(pid: int = 0) -> set[int]:
    try:
        return os.sched_getaffinity(pid)
    except (AttributeError, OSError):  # macOS has no affinity
        return set(range(os.cpu_count() or 1))


def read_binding(bind: str) -> list[set[int]] | int | None:
    """Return each local rank's CPUs, or their number (0: an even share), or None if unbound."""
    kind, _, spec = bind.removeprefix("verbose,").removeprefix("quiet,").partition(":")
    try:
        if kind in ("", "none", "no"):
            return None
        if kind == "list":
            return [_cpu_set(item) for item in spec.split(":")]
        if kind == "map_cpu":
            return [_cpu_set(item) for item in spec.split(",")]
        if kind == "mask_cpu":
            masks = [int(item, 16) for item in spec.split(",")]
            return [{cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1} for mask in masks]
        if kind in ("depth", "core", "cores", "threads", "socket", "sockets", "numa", "ldoms"):
            return abs(int(spec or 0))
    except ValueError:
        pass
    raise EzpzError(
        f"cannot read the CPU binding {bind!r}",
        "write it like none, cores, depth:8, list:0-7:8-15 or mask_cpu:ff,ff00",
    )


def _cpu_set(text: str) -> set[int]:
    cpus: set[int] = set()
    for item in text.split(","):
        low, _, high = item.partition("-")
        if not int(low) <= int(high or low) <= HIGHEST_CPU:
            raise ValueError(item)
        cpus.update(range(int(low), int(high or low) + 1))
    return cpus


def bound_cpus(bind: str, local_rank: int, local_size: int) -> set[int] | None:
    binding = read_binding(bind)
    if binding is None or not hasattr(os, "sched_setaffinity"):
        return None
    allowed = sorted(allowed_cpus())
    if isinstance(binding, int):
        depth = min(binding or max(len(allowed) // local_size, 1), len(allowed))
        return {allowed[(local_rank * depth + index) % len(allowed)] for index in range(depth)}
    mine = binding[local_rank % len(binding)].intersection(allowed)
    if not mine:
        raise EzpzError(
            f"the binding {bind} gives local rank {local_rank} none of this job's CPUs",
            "ask for whole nodes, or launch with --cpu-bind none",
        )
    return mine


def fair_share(local_size: int, job_cpus: int, has_whole_node: bool) -> int:
    """Return how many CPUs are this rank's, whether or not the launcher has bound it."""
    mine = allowed_cpus()
    pool = mine if has_whole_node else allowed_cpus(os.getppid())
    share = min(len(mine), len(pool) // local_size) if mine <= pool else len(mine)
    return max(min(share, job_cpus // local_size) if job_cpus else share, 1)


def thread_setting(threads: int) -> str:
    """Return OMP_NUM_THREADS. The user's wins; PBS's counts the whole chunk, and only caps."""
    preset = os.environ.get("OMP_NUM_THREADS", "")
    if preset.isdecimal() and preset == os.environ.get("NCPUS") and "PBS_JOBID" in os.environ:
        return str(min(int(preset), threads))
    return preset or str(threads)
