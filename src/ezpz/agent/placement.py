"""Which ranks this agent starts, and the variables and CPUs of each."""

import bisect
import itertools
import os
from typing import NamedTuple

from ezpz.cluster import cpus, devices
from ezpz.cluster.hosts import first_host
from ezpz.cluster.identity import Identity, read_identity
from ezpz.cluster.launchers import LAUNCHERS, RANK_VARIABLES
from ezpz.cluster.master import address_of
from ezpz.cluster.slurm import expand_counts
from ezpz.errors import EzpzError
from ezpz.probe.ezpz_probe import launchers
from ezpz.protocol.config import AgentConfig


class RankSpec(NamedTuple):
    number: int
    env: dict[str, str]
    cpus: set[int] | None  # None leaves the rank where the launcher put the agent


def find_ranks(config: AgentConfig) -> list[Identity]:
    counts = expand_counts(config.counts)
    world = sum(counts)
    task = _own_task(config, len(counts) if config.per_node else world)
    if config.per_node:
        node, first, size = task.rank, sum(counts[: task.rank]), counts[task.rank]
        return [Identity(first + at, world, at, size, node, config.launcher) for at in range(size)]
    node = _node_of(task.rank, counts) if task.node_index is None else task.node_index
    size = task.local_size or counts[node]
    return [Identity(task.rank, world, task.local_rank, size, node, config.launcher)]


def specify_ranks(config: AgentConfig) -> list[RankSpec]:
    return [_specify_rank(config, me) for me in find_ranks(config)]


def _specify_rank(config: AgentConfig, me: Identity) -> RankSpec:
    assert me.local_size and me.node_index is not None
    launcher, nodes = LAUNCHERS[config.launcher], len(expand_counts(config.counts))
    env = _variables("torchrun", me) | {"GROUP_WORLD_SIZE": str(nodes)}
    if launcher.is_slurm_step and config.own_address and nodes > 1:
        master = first_host(os.environ["SLURM_STEP_NODELIST"])
        env["MASTER_ADDR"] = address_of(master, os.environ.get("EZPZ_MASTER_SUFFIX", ""))
    if config.per_node and launcher.starts_tasks:
        env |= _variables(launcher.name, me)  # the launcher's own describe the agent
        if launcher.is_slurm_step:
            env["SLURM_STEP_TASKS_PER_NODE"] = env["SLURM_TASKS_PER_NODE"] = config.counts
            env["SLURM_NTASKS_PER_NODE"] = str(me.local_size)
    if config.devices:
        env |= devices.mask_for(config.devices[me.node_index], os.environ)
    mine = cpus.bound_cpus(config.bind, me.local_rank, me.local_size)
    job_cpus = expand_counts(config.cpus) or [0]
    on_node = job_cpus[me.node_index] if len(job_cpus) == nodes else min(job_cpus)
    threads = len(mine) if mine else cpus.fair_share(me.local_size, on_node, config.per_node)
    env["OMP_NUM_THREADS"] = cpus.thread_setting(threads)
    env[launchers.THREADS] = env["OMP_NUM_THREADS"] if "OMP_NUM_THREADS" in config.defaults else ""
    if config.tells_torchrun:
        address = env.get("MASTER_ADDR", os.environ["MASTER_ADDR"])
        facts = str(nodes), str(me.rank), address, os.environ["MASTER_PORT"]
        env |= dict(zip(launchers.FOR_TORCHRUN, facts, strict=True)) | {launchers.MARK: "1"}
    return RankSpec(me.rank, env, mine)


def _own_task(config: AgentConfig, tasks: int) -> Identity:
    if not LAUNCHERS[config.launcher].starts_tasks:
        return Identity()
    if config.node is not None:
        return Identity(rank=config.node)
    task = read_identity(config.launcher, {**os.environ, "WORLD_SIZE": str(tasks)})
    if task is None or task.world_size != tasks:
        found = f"one of {task.world_size} tasks" if task else "a task without its rank variables"
        raise EzpzError(
            f"{config.launcher} was asked for {tasks} tasks, and started {found}",
            "give sizes with ezpz's own flags, and check that --launcher names the right program",
        )
    return task


def _node_of(rank: int, counts: list[int]) -> int:
    return bisect.bisect_right(list(itertools.accumulate(counts)), rank)


def _variables(launcher: str, me: Identity) -> dict[str, str]:
    return {
        name: str(value)
        for names, value in zip(RANK_VARIABLES[launcher], me, strict=False)
        for name in names.split()
    }
