"""Making a plan: the shell library's launcher line, checked, and the ranks' variables."""

import os
import re
import shutil
import sys
from collections.abc import Iterator

from ezpz.cluster import unfinished
from ezpz.cluster.job import read_job
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.cluster.library import Answer, Ask, ask
from ezpz.cluster.runtimes import runtime_of
from ezpz.cluster.slurm import expand_counts
from ezpz.common.env import is_switched_on
from ezpz.common.files import read_text
from ezpz.common.guard import isolated_entry
from ezpz.common.python_command import PythonCommand, is_python, read_python_command
from ezpz.common.secrets import show_command
from ezpz.errors import EzpzError
from ezpz.plan import checks, containers, own_launcher, wrappers
from ezpz.plan.code_snapshot import current_snapshot
from ezpz.plan.limits import read_limits
from ezpz.plan.options import Options
from ezpz.plan.plan import Asked, JobLinks, Plan
from ezpz.plan.pyxis import MOUNT_HOME
from ezpz.plan.stdin_program import reads_program
from ezpz.protocol.config import RUN_COMMAND, RUN_DIR, SECRET, SET_PREFIX
from ezpz.store.run_folder import SUBMISSION


class NoSuchCommand(EzpzError):
    status = 127


def make_plan(options: Options, hostfile: str = "", counts: str = "", ask: Ask = ask) -> Plan:
    """Plan a launch. `hostfile` and `counts` repeat an earlier plan's shape on other hosts."""
    snapshot, env = current_snapshot(), _base_environment(options)
    asked = Asked._make(getattr(options, name) for name in Asked._fields)
    if snapshot:
        options = options._replace(command=snapshot.redirect(options.command))
    obstacle = _preload_obstacle(options, env) if options.preload else ""

    def ask_for(counts: str, per_node: bool) -> Answer:
        arguments = {
            "ranks": options.ranks,
            "per_host": options.ranks_per_node,
            "nodes": options.nodes,
            "spares": options.spare_nodes,
            "counts": counts,
            "kind": options.launcher,
            "bind": options.cpu_bind,
            "per_node": int(per_node),
        }
        return ask(
            "plan",
            hostfile or options.hostfile,
            *(f"{key}={value}" for key, value in arguments.items() if value),
            *(f"flag={flag}" for flag in options.launcher_flags),
            environ=env,
        )

    answer = ask_for(counts, options.per_node or (bool(options.preload) and not obstacle))
    slots = expand_counts(answer.text("counts"))
    if line := own_launcher.read_line(options.command, env | options.env):
        answer = ask_for(f"1(x{len(slots)})", per_node=True)
    for name in answer.get("stale", ()):
        env.pop(name, None)
    env.update(dict(entry.split("=", 1) for entry in answer["export"]))
    is_srun = LAUNCHERS[answer.text("kind")].is_slurm_step
    container = containers.find_container(options.container, answer.get("line", []), is_srun, env)
    if (container or runtime_of(options.command)) and "PYTHONPATH" not in options.env:
        containers.leave_modules_outside(env)
    if container:
        if MOUNT_HOME in container.line and MOUNT_HOME not in answer.get("line", []):
            env.setdefault("PYTHONNOUSERSITE", "1")  # ~/.local is not the image's
        obstacle = "the command runs in a container"
    obstacle = obstacle or _site_obstacle(options, answer, env)
    if obstacle and answer.text("per_node") and options.preload and not line:
        plan = make_plan(options._replace(preload=(), command=asked.command), hostfile, counts, ask)
    else:
        plan = _from_answer(options, asked, answer, env, container, preload=not obstacle)
        plan = _with_own_launcher(plan, options, line, slots) if line else plan
        plan.warnings.extend(checks.doubts(plan, options))
    if options.preload and obstacle:
        plan.warnings.append(f"not preloading, because {obstacle}")
    return plan


def _from_answer(
    options: Options,
    asked: Asked,
    answer: Answer,
    env: dict[str, str],
    container: containers.Container | None,
    preload: bool,
) -> Plan:
    launcher, job = answer.text("kind"), read_job(env)
    with open(job.hosts_path) as file:
        job_hosts = file.read().split()
    plan = Plan(
        command=_command_in_image(options) if container else _command_here(options, answer, env),
        launcher=launcher,
        line=container.line if container else answer.get("line", []),
        forward_flags=answer.get("forward", []),
        agent=container.agent if container else isolated_entry(),
        counts=answer.text("counts"),
        job=job,
        links=JobLinks(
            array_job=env.get("SLURM_ARRAY_JOB_ID", env.get("PBS_ARRAY_ID", "")),
            array_task=env.get("SLURM_ARRAY_TASK_ID", env.get("PBS_ARRAY_INDEX", "")),
            submission=env.get(SUBMISSION, ""),
            until_done=env.get(unfinished.VARIABLE, ""),
        ),
        job_hosts=job_hosts,
        per_node=not LAUNCHERS[launcher].starts_tasks or bool(answer.text("per_node")),
        preload=list(options.preload) if preload else [],
        bind=answer.text("bind"),
        master=answer.text("master"),
        env=env,
        end=answer.text("end"),
        cpus=env.get("EZPZ_JOB_CPUS", ""),
        asked=asked,
        limits=read_limits(options, in_job=bool(job.id)),
        uses_mpi=bool(_mpi_obstacle(options, env)),
        warnings=list(answer.warnings),
        container=container,
    )
    checks.check(plan, options)
    return plan


def _with_own_launcher(
    plan: Plan, options: Options, line: own_launcher.Line, slots: list[int]
) -> Plan:
    """`slots` are the ranks on each node that any other command would have."""
    # One for each node, as with `-ppn 1`, counts the launchers and not their ranks.
    is_sized = (options.ranks or options.ranks_per_node) and max(slots) > 1
    if is_sized and min(slots) < max(slots):
        raise EzpzError(
            f"{line.name} starts equally many ranks on each node",
            f"ask for a multiple of {len(slots)} ranks",
        )
    gpus = plan.job.gpus_per_host
    fitted = line.fit(len(slots), slots[0] if is_sized else 0, 1 if options.ranks == 1 else gpus)
    counts = f"{fitted.ranks or gpus or 1}(x{len(slots)})"
    return plan._replace(own_launcher=fitted, counts=counts)


def _command_here(options: Options, answer: Answer, env: dict[str, str]) -> list[str]:
    wrapper = answer.get("wrapper", [])
    command = wrapper + options.command if wrapper else _find_program(options.command, env)
    return wrappers.with_probe_mounted(command, env)


def _command_in_image(options: Options) -> list[str]:
    if options.stage:
        raise EzpzError(
            "--stage copies this environment, and a container has its own", "leave --stage out"
        )
    program, *arguments = options.command  # `-m MODULE` stands for the Python that runs ezpz
    return ["python3" if program == sys.executable else program, *arguments]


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
    env[RUN_DIR] = env[SECRET] = ""  # not made yet, but the launcher must be told to carry them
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
    if line := own_launcher.read_line(options.command, env):
        return f"{line.name} starts the ranks"
    if not is_python(program):
        return f"{options.command[0]} is not a Python interpreter"
    ours = (
        os.path.samefile(path(program), path(sys.executable)) for path in (str, os.path.dirname)
    )
    if not all(ours):
        return f"{program} is not the interpreter that runs ezpz, {sys.executable}"
    if reads_program(options.command) or not read_python_command(options.command):
        return "the command is not `python script.py`, `python -m MODULE` or `python -c CODE`"
    if not sys.platform.startswith("linux"):
        return "forking after an import is safe only on Linux"
    return ""


def _mpi_obstacle(options: Options, env: dict[str, str]) -> str:
    python = read_python_command(options.command)
    if is_switched_on("EZPZ_MPI_FIRST", environ=env):
        return "this machine's backend needs one MPI task for each rank"
    if options.env.get("TORCH_BACKEND", env.get("TORCH_BACKEND", "")).lower() == "mpi":
        return "the mpi backend needs one MPI task for each rank"
    if python and any(re.search(r"\b(import|from) mpi4py", text) for text in _sources(python)):
        return "mpi4py needs one MPI task for each rank"
    return ""


def _sources(python: PythonCommand) -> Iterator[str]:
    yield python.target
    file = python.target.replace(".", os.sep) + ".py" if python.mode == "-m" else python.target
    yield read_text(file)


def _site_obstacle(options: Options, answer: Answer, env: dict[str, str]) -> str:
    if obstacle := _mpi_obstacle(options, env):
        return obstacle
    if "wrapper" in answer:
        return "this machine runs the command inside a wrapper"
    return answer.text("obstacle")
