"""Which ranks this agent starts, and the variables and CPUs of each."""

import os
from typing import NamedTuple

from ezpz.cluster.hosts import first_host
from ezpz.cluster.identity import LAUNCHERS, Identity, read_identity
from ezpz.cluster.slurm import expand_counts
from ezpz.errors import EzpzError
from ezpz.launch import cpus
from ezpz.launch.protocol import Orders


class Seat(NamedTuple):
    identity: Identity
    env: dict[str, str]
    cpus: set[int] | None  # None leaves the rank where the launcher put the agent


def find_seats(orders: Orders) -> list[Seat]:
    counts = expand_counts(orders.counts)
    world = sum(counts)
    task = _own_task(orders, len(counts) if orders.per_node else world)
    if orders.per_node:
        node, first = task.rank, sum(counts[: task.rank])
        places = [(first + local, local, counts[node]) for local in range(counts[node])]
    else:
        node = _node_of(task.rank, counts) if task.node_index is None else task.node_index
        places = [(task.rank, task.local_rank, task.local_size or counts[node])]
    return [
        _seat(orders, Identity(rank, world, local_rank, local_size, node, orders.launcher), counts)
        for rank, local_rank, local_size in places
    ]


def _own_task(orders: Orders, tasks: int) -> Identity:
    if orders.launcher == "local":
        return Identity()
    task = read_identity(orders.launcher, {**os.environ, "WORLD_SIZE": str(tasks)})
    if task is None or task.world_size != tasks:
        found = f"one of {task.world_size} tasks" if task else "a task without its rank variables"
        raise EzpzError(
            f"{orders.launcher} was asked for {tasks} tasks, and started {found}",
            "give sizes with ezpz's own flags, and check that --launcher names the right program",
        )
    return task


def _node_of(rank: int, counts: list[int]) -> int:
    node = 0
    while rank >= counts[node]:
        rank -= counts[node]
        node += 1
    return node


def _seat(orders: Orders, me: Identity, counts: list[int]) -> Seat:
    assert me.local_size and me.node_index is not None
    env = _variables("torchrun", me) | {"GROUP_WORLD_SIZE": str(len(counts))}
    if orders.launcher == "srun" and orders.own_address and len(counts) > 1:
        # Slurm orders a step's nodes its own way.
        master = first_host(os.environ["SLURM_STEP_NODELIST"])
        suffix = os.environ.get("EZPZ_MASTER_SUFFIX", "")
        env["MASTER_ADDR"] = master if "." in master else master.removesuffix(suffix) + suffix
    if orders.per_node and orders.launcher != "local":
        env |= _variables(orders.launcher, me)  # the launcher's own describe the agent
        if orders.launcher == "srun":
            env["SLURM_STEP_TASKS_PER_NODE"] = env["SLURM_TASKS_PER_NODE"] = orders.counts
    mine = cpus.bound_cpus(orders.bind, me.local_rank, me.local_size)
    job_cpus = expand_counts(orders.cpus) or [0]
    on_node = job_cpus[me.node_index] if len(job_cpus) == len(counts) else min(job_cpus)
    threads = len(mine) if mine else cpus.fair_share(me.local_size, on_node, orders.per_node)
    env["OMP_NUM_THREADS"] = cpus.thread_setting(threads)
    return Seat(me, env, mine)


def _variables(launcher: str, me: Identity) -> dict[str, str]:
    return {
        name: str(value)
        for names, value in zip(LAUNCHERS[launcher], me, strict=False)
        for name in names.split()
    }
