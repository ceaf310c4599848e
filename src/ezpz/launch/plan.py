"""What a launch will be: the shell library's launcher line, checked, and the ranks' variables."""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import NamedTuple

from ezpz.cluster.identity import Identity, identity
from ezpz.cluster.library import Answer, ask
from ezpz.cluster.secrets import show_command
from ezpz.cluster.slurm import expand_counts
from ezpz.errors import EzpzError
from ezpz.launch import cpus
from ezpz.launch.options import Options
from ezpz.launch.protocol import SET_PREFIX
from ezpz.launch.python_command import read_python_command
from ezpz.launch.sweep import ENTRY, isolated_entry

# Every process of a launch starts with these, which is how `ezpz kill` knows it.
RUN_COMMAND, RUN_DIR = "EZPZ_RUN_COMMAND", "EZPZ_RUN_DIR"
# With these the launcher would write the agents' reports where the supervisor cannot read them.
DIVERTING_FLAGS = {
    "srun": ("-o", "--output", "-e", "--error", "--pty"),
    "openmpi": ("--output-filename", "-output-filename", "--xml", "-xml", "--xterm"),
    "hydra": ("-errfile-pattern", "--errfile-pattern", "-errfile"),
}
LAUNCHERS = ("torchrun", "srun", "mpiexec", "mpirun", "accelerate", "deepspeed")


class NoSuchCommand(EzpzError):
    status = 127


class Plan(NamedTuple):
    command: list[str]
    launcher: str
    line: list[str]
    forward_flags: list[str]  # for supervision, and to carry variables to other nodes
    agent: list[str]
    counts: str
    job_hosts: list[str]  # the launch takes the first ones
    per_node: bool
    preload: list[str]
    bind: str
    master: str
    env: dict[str, str]  # the launcher's
    end: str  # of the job, in epoch seconds; empty without a limit
    warnings: list[str]

    @property
    def hosts(self) -> list[str]:
        return self.job_hosts[: len(expand_counts(self.counts))]

    @property
    def world_size(self) -> int:
        return sum(expand_counts(self.counts))

    def preset(self, name: str) -> str:
        """What the user gave for a variable, with -x or in the environment."""
        return self.env.get(SET_PREFIX + name, self.env.get(name, ""))

    def summary(self) -> str:
        ranks, nodes = self.world_size, len(self.hosts)
        how = " (preloading)" * bool(self.preload)
        return f"{ranks} rank{'s' * (ranks > 1)} on {nodes} node{'s' * (nodes > 1)}{how}"

    def shown(self) -> str:
        return show_command([*self.line, *self.command])


def make_plan(options: Options, hostfile: str = "", counts: str = "") -> Plan:
    """`hostfile` and `counts` repeat an earlier plan's shape on other hosts."""
    env = _base_environment(options)
    obstacle = _preload_obstacle(options, env) if options.preload else ""
    wishes = {
        "ranks": options.ranks,
        "per_host": options.ranks_per_node,
        "nodes": options.nodes,
        "spares": options.spare_nodes,
        "counts": counts,
        "kind": options.launcher,
        "bind": options.cpu_bind,
        "per_node": int(bool(options.preload) and not obstacle),
    }
    answer = ask(
        "plan",
        hostfile or options.hostfile,
        *(f"{key}={value}" for key, value in wishes.items() if value),
        *(f"flag={flag}" for flag in options.launcher_flags),
        environ=env,
    )
    for name in answer.get("stale", ()):
        env.pop(name, None)
    env.update(dict(entry.split("=", 1) for entry in answer["export"]))
    obstacle = obstacle or _site_obstacle(answer, env)
    if obstacle and answer.text("per_node"):
        plan = make_plan(options._replace(preload=()), hostfile, counts)
    else:
        plan = _from_answer(options, answer, env, preload=not obstacle)
    if options.preload and obstacle:
        plan.warnings.append(f"not preloading, because {obstacle}")
    return plan


def _from_answer(options: Options, answer: Answer, env: dict[str, str], preload: bool) -> Plan:
    launcher = answer.text("kind")
    with open(env["EZPZ_JOB_HOSTS"]) as file:
        job_hosts = file.read().split()
    wrapper = answer.get("wrapper", [])
    plan = Plan(
        command=wrapper + options.command if wrapper else _find_program(options.command, env),
        launcher=launcher,
        line=_buffered(answer.get("line", []), launcher),
        forward_flags=answer.get("forward", []),
        agent=isolated_entry(sys.executable, ENTRY),
        counts=answer.text("counts"),
        job_hosts=job_hosts,
        per_node=launcher == "local" or bool(answer.text("per_node")),
        preload=list(options.preload) if preload else [],
        bind=answer.text("bind"),
        master=answer.text("master"),
        env=env,
        end=answer.text("end"),
        warnings=[line.removeprefix("ezpz: warning: ") for line in answer.warnings.splitlines()],
    )
    _check(plan, options)
    plan.warnings.extend(_doubts(plan, options))
    return plan


def _buffered(line: list[str], launcher: str) -> list[str]:
    """An unbuffered srun cuts the agents' frames; the ranks are unbuffered without it."""
    changes = {"-u": "", "--unbuffered": "", "-ul": "-l", "-lu": "-l"} if launcher == "srun" else {}
    return [changes.get(word, word) for word in line if changes.get(word) != ""]


def _check(plan: Plan, options: Options) -> None:
    cpus.read_binding(plan.bind)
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
    if len(plan.hosts) > 1 and not options.hostfile and not options.errand:
        check_started_once()
    if options.stdin_rank >= plan.world_size:
        raise EzpzError(
            f"--stdin-rank {options.stdin_rank} is not one of the {plan.world_size} ranks",
            f"choose from 0 to {plan.world_size - 1}",
        )
    for flag in options.launcher_flags:
        if {flag.partition("=")[0], flag[:2]} & set(DIVERTING_FLAGS.get(plan.launcher, ())):
            raise EzpzError(
                f"{flag} would hide the ranks' output and failures from ezpz",
                "redirect the output of ezpz launch itself, or use --log-ranks",
            )


def _doubts(plan: Plan, options: Options) -> Iterator[str]:
    """What is allowed, but seldom meant."""
    if plan.launcher == "local" and options.launcher_flags:
        yield f"the local launcher ignores {show_command(options.launcher_flags)}"
    most, gpus = max(expand_counts(plan.counts)), int(plan.env.get("NGPU_PER_HOST") or 0)
    was_sized = options.ranks or options.ranks_per_node or "WORLD_SIZE" in os.environ
    program = os.path.basename(options.command[0])
    if program in LAUNCHERS or "torch.distributed.run" in options.command[1:3]:
        if plan.world_size > 1:
            yield (
                f"each of the {plan.world_size} ranks will start a whole launch of its own; "
                "for one world, launch the program itself: ezpz_launch python train.py"
            )
    elif most < gpus and not was_sized:
        idle = f"{gpus - most} of {gpus} GPUs idle on each node"
        yield f"the job's task count leaves {idle}; for all, pass -ppn {gpus}"


def _check_script(plan: Plan) -> None:
    is_python = os.path.basename(plan.command[0]).startswith("python")
    python = read_python_command(plan.command) if is_python else None
    # An absolute path may lie on the nodes' own disks.
    if not python or python.mode != "script" or os.path.isabs(python.target):
        return
    if not os.path.exists(python.target):
        project = plan.env.get("WORKING_DIR", "")
        is_there = os.path.exists(os.path.join(project, python.target))
        fix = f"cd {shlex.quote(project)}" if is_there else "check its spelling, and the folder"
        raise EzpzError(f"there is no {python.target} in {os.getcwd()}", fix)


def check_started_once() -> None:
    outer = Identity()
    with contextlib.suppress(EzpzError):  # stale variables need not make sense
        outer = identity()
    # RANK alone may be a job script's own export.
    if outer.world_size > 1 and (
        outer.launcher != "torchrun" or "TORCHELASTIC_RUN_ID" in os.environ
    ):
        starter = "an outer ezpz launch" if os.environ.get(RUN_DIR) else outer.launcher
        raise EzpzError(
            f"{starter} has started {outer.world_size} copies of ezpz launch, "
            "and each would start ranks on all the nodes",
            f"remove {starter}, or give each copy its own --hostfile",
        )


def _base_environment(options: Options) -> dict[str, str]:
    env = dict(os.environ)
    if env.get(RUN_DIR):  # inside a rank, the rendezvous is the outer launch's
        for name in ("MASTER_ADDR", "MASTER_PORT", "EZPZ_AGENT_PIPE"):
            env.pop(name, None)
    # `venv/bin/ezpz launch python ...` means that venv's Python, if none is active.
    folder, search = os.path.dirname(sys.executable), env.get("PATH", os.defpath)
    is_active = env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX") or folder in search.split(":")
    if sys.prefix != sys.base_prefix and not is_active:
        env["PATH"] = f"{folder}:{search}"
    if "TORCH_DEVICE" in options.env:  # ranks on the CPU may outnumber the GPUs
        env["TORCH_DEVICE"] = options.env["TORCH_DEVICE"]
    env[RUN_DIR] = ""  # not made yet, but the launcher must be told to carry it
    env[RUN_COMMAND] = show_command(options.command)[:1000]
    return env | {SET_PREFIX + name: value for name, value in options.env.items()}


def _which(program: str, env: dict[str, str]) -> str | None:
    return shutil.which(program, path=env.get(SET_PREFIX + "PATH", env.get("PATH")))


def _find_program(command: list[str], env: dict[str, str]) -> list[str]:
    program = command[0]
    if _which(program, env):
        return command
    if program in ("python", "python3"):
        return [sys.executable, *command[1:]]
    if program.endswith(".py"):
        fix = f"start it with an interpreter: python {program}"
    elif os.path.isfile(program):
        fix = f"make it executable, and name it with its folder: ./{os.path.basename(program)}"
    else:
        fix = "check its spelling, and that its module or venv is loaded"
    raise NoSuchCommand(f"cannot run {program!r}: there is no such command", fix)


def _preload_obstacle(options: Options, env: dict[str, str]) -> str:
    program = _which(options.command[0], env) or sys.executable
    if not os.path.basename(program).startswith("python"):
        return f"{options.command[0]} is not a Python interpreter"
    ours = (
        os.path.samefile(path(program), path(sys.executable)) for path in (str, os.path.dirname)
    )
    if not all(ours):
        return f"{program} is not the interpreter that runs ezpz, {sys.executable}"
    if not read_python_command(options.command):
        return "the command is not `python script.py`, `python -m MODULE` or `python -c CODE`"
    if not sys.platform.startswith("linux"):
        return "forking after an import is safe only on Linux"
    if options.env.get("TORCH_BACKEND", env.get("TORCH_BACKEND", "")).lower() == "mpi":
        return "the mpi backend needs one MPI task for each rank"
    return ""


def _site_obstacle(answer: Answer, env: dict[str, str]) -> str:
    if env.get("EZPZ_MPI_FIRST"):
        return "this machine's backend needs one MPI task for each rank"
    if "wrapper" in answer:
        return "this machine runs the command inside a wrapper"
    return answer.text("obstacle")
