"""What is refused, or warned of, before a launch starts."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator

from ezpz.cluster import cpus
from ezpz.cluster.identity import Identity, identity
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.cluster.slurm import expand_counts
from ezpz.common.python_command import read_python_command
from ezpz.common.secrets import show_command
from ezpz.common.text import count
from ezpz.errors import EzpzError
from ezpz.plan import nested, wrappers
from ezpz.plan.options import Options
from ezpz.plan.plan import Plan
from ezpz.protocol.config import RUN_DIR, SNAPSHOT


def check(plan: Plan, options: Options) -> None:
    cpus.read_binding(plan.bind)
    nested.refuse_mpi_launcher(options.command, plan.world_size)
    _check_quoting(options.command)
    if not options.dry_run and not options.launcher_flags:  # a flag may change the folder
        _check_script(plan)
    port = plan.preset("MASTER_PORT")
    if port and not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
        raise EzpzError(f"MASTER_PORT={port!r} is not a port", "unset it, and ezpz chooses one")
    address = plan.preset("MASTER_ADDR")
    if len(plan.hosts) > 1 and (address in ("localhost", "::1") or address.startswith("127.")):
        raise EzpzError(
            f"MASTER_ADDR={address} is loopback, and the launch spans {len(plan.hosts)} nodes",
            "unset MASTER_ADDR, and ezpz uses rank 0's host",
        )
    if len(plan.hosts) > 1 and not options.hostfile and not options.allow_in_rank:
        check_started_once()
    if options.stdin_rank >= plan.world_size:
        raise EzpzError(
            f"--stdin-rank {options.stdin_rank} is not one of the {plan.world_size} ranks",
            f"choose from 0 to {plan.world_size - 1}",
        )
    for flag in options.launcher_flags:
        if {flag.partition("=")[0], flag[:2]} & set(LAUNCHERS[plan.launcher].diverting_flags):
            raise EzpzError(
                f"{flag} would hide the launcher's messages from ezpz",
                "redirect the output of ezpz launch itself, or use --log-ranks",
            )


def doubts(plan: Plan, options: Options) -> Iterator[str]:
    """Yield what is allowed, but seldom meant."""
    if not LAUNCHERS[plan.launcher].starts_tasks and options.launcher_flags:
        yield f"the local launcher ignores {show_command(options.launcher_flags)}"
    most, gpus = max(expand_counts(plan.counts)), plan.job.gpus_per_host
    was_sized = options.ranks or options.ranks_per_node or "WORLD_SIZE" in os.environ
    idle, in_script = (
        f"{gpus - most} of {gpus} GPUs idle on each node",
        nested.in_script(options.command),
    )
    if plan.own_launcher:
        if most < gpus and not (options.ranks or (options.ranks_per_node or 1) > 1):
            name = plan.own_launcher.name
            yield f"{name} is told to start {count(most, 'rank')}, which leaves {idle}"
    elif in_script and most > 1:
        starts = f"the command seems to start {in_script[1]}"
        yield f"{starts}, and runs {most} times on a node; for once, pass -ppn 1"
    elif most < gpus and not (was_sized or in_script or nested.find(options.command)):
        yield f"the job's task count leaves {idle}; for all, pass -ppn {gpus}"
    if doubt := wrappers.doubt(plan.command, plan.env):
        yield doubt


def _check_quoting(command: list[str]) -> None:
    """Refuse code that is quoted twice, as the older ezpz needed it."""
    python = read_python_command(command)
    if python and python.mode == "-c" and re.fullmatch("'[^']+'|\"[^\"]+\"", python.target):
        raise EzpzError(
            "the code after -c is quoted twice, so Python would read one string and do nothing",
            f"quote it once: -c {show_command([python.target[1:-1]])}",
        )


def _check_script(plan: Plan) -> None:
    python = read_python_command(plan.command)
    # An absolute path may lie on the nodes' own disks.
    if not python or python.mode != "script" or os.path.isabs(python.target):
        return
    if not os.path.exists(python.target) and SNAPSHOT not in plan.env:  # which may have it
        project = plan.env.get("WORKING_DIR", "")
        is_there = os.path.exists(os.path.join(project, python.target))
        fix = f"cd {shlex.quote(project)}" if is_there else "check its spelling, and the folder"
        raise EzpzError(f"there is no {python.target} in {os.getcwd()}", fix)


def check_started_once(program: str = "ezpz launch") -> None:
    outer = Identity()
    with contextlib.suppress(EzpzError):  # stale variables need not make sense
        outer = identity()
    # RANK alone may be a job script's own export.
    is_launched = "TORCHELASTIC_RUN_ID" in os.environ or os.environ.get(RUN_DIR)
    if outer.world_size > 1 and (outer.launcher != "torchrun" or is_launched):
        starter = "an outer ezpz launch" if os.environ.get(RUN_DIR) else outer.launcher
        raise EzpzError(
            f"{starter} has started {outer.world_size} copies of {program}, "
            "and each would start ranks on all the nodes",
            f"remove {starter}, or give each copy its own --hostfile",
        )
