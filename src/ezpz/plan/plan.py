"""What a launch will be. Nothing after this reads a flag, or looks a fact up in a variable."""

from typing import NamedTuple

from ezpz.cluster.job import Job
from ezpz.cluster.slurm import expand_counts
from ezpz.common.secrets import show_command
from ezpz.common.text import count
from ezpz.plan.containers import Container
from ezpz.plan.limits import Limits
from ezpz.plan.own_launcher import OwnLauncher
from ezpz.plan.slot_choice import Choice
from ezpz.protocol.config import SET_PREFIX
from ezpz.store.run_folder import SweepLine


class Asked(NamedTuple):
    """What the user asked of the supervisor. `Options` has each under the same name."""

    command: list[str]  # as it was typed
    env: dict[str, str]
    launcher_flags: list[str]
    retries: int
    auto_retry: bool
    max_failover_retries: int | None
    label: bool
    log_ranks: bool
    stdin_rank: int
    no_torchelastic: bool
    quiet: bool
    resume_with: tuple[str, ...]


class JobLinks(NamedTuple):
    """What the launch's job is part of. run.json keeps each under the same name."""

    array_job: str
    array_task: str
    submission: str
    until_done: str


class Plan(NamedTuple):
    command: list[str]
    launcher: str
    line: list[str]
    forward_flags: list[str]  # for supervision, and to carry variables to other nodes
    agent: list[str]
    counts: str
    job: Job
    links: JobLinks
    job_hosts: list[str]  # the launch takes the first ones
    per_node: bool
    preload: list[str]
    bind: str
    master: str
    env: dict[str, str]  # the launcher's
    end: str  # of the job, in epoch seconds; empty without a limit
    cpus: str  # on each node, for the ranks' threads, run-length coded
    asked: Asked
    limits: Limits
    uses_mpi: bool  # as far as can be told
    warnings: list[str]
    container: Container | None = None  # if the agents run in an image
    devices: tuple[Choice, ...] = ()  # for each node; none leaves the masks alone
    trial: SweepLine | None = None
    own_launcher: OwnLauncher | None = None  # the command starts the ranks of `counts`

    @property
    def hosts(self) -> list[str]:
        return self.job_hosts[: len(expand_counts(self.counts))]

    @property
    def world_size(self) -> int:
        return sum(expand_counts(self.counts))

    @property
    def commands(self) -> str:
        """How often the command is started on each node, in the form of `counts`."""
        return f"1(x{len(self.hosts)})" if self.own_launcher else self.counts

    @property
    def agents(self) -> int:
        return len(self.hosts) if self.per_node or self.own_launcher else self.world_size

    def preset(self, name: str) -> str:
        """Return what the user gave for a variable, with -x or in the environment."""
        return self.env.get(SET_PREFIX + name, self.env.get(name, ""))

    def summary(self) -> str:
        sizes = f"{count(self.world_size, 'rank')} on {count(len(self.hosts), 'node')}"
        if self.own_launcher:
            return f"{self.own_launcher.name} on {count(len(self.hosts), 'node')}"
        return f"{sizes} (preloading)" if self.preload else sizes

    def shown(self) -> str:
        runtime = self.container.prefix if self.container else []
        return show_command([*self.line, *runtime, *self.command])
