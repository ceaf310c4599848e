"""The checks made once, on the launch host: what the shell library makes of this shell."""

import importlib.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator

from ezpz.cluster.cpus import allowed_cpus, thread_setting
from ezpz.cluster.job import Job, current_job
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.cluster.library import ask
from ezpz.cluster.slurm import expand_counts
from ezpz.common.env import is_switched_on
from ezpz.common.records import emit
from ezpz.common.secrets import show_command
from ezpz.common.text import count, listing
from ezpz.doctor.checks import space
from ezpz.doctor.children import run_checks
from ezpz.doctor.finding import ERROR, OK, WARNING, Check, CheckContext, Finding, setup_command
from ezpz.errors import EzpzError
from ezpz.plan.options import Options
from ezpz.plan.plan import Plan
from ezpz.plan.planning import make_plan

FIND_MPI = "module -t avail 2>&1 | grep -i -E 'mpi|pals'"


def error_finding(name: str, error: EzpzError, remedy: str) -> Finding:
    """Turn the library's error into a finding. If it blames a variable, the remedy unsets it."""
    named = re.findall(r"\b[A-Z][A-Z_]{5,}\b", error.cause)
    blamed = [word for word in named if word in os.environ and not word.endswith("TIMEOUT")]
    message = " ".join(f"{error.cause}; {error.fix}".split()).removesuffix(";")
    return Finding(name, ERROR, message, f"unset {blamed[0]}" if blamed else remedy)


def check_machine(_: CheckContext) -> Iterator[Finding]:
    try:
        answer = ask("doctor")
    except EzpzError as error:
        yield error_finding("machine", error, "ezpz machines check")
        return
    known = answer.text("machine") and f"{answer.text('machine')}, because {answer.text('reason')}"
    yield Finding("machine", OK, known or "not in the machine table, which is fine")

    loaded = [name for name in os.environ.get("LOADEDMODULES", "").split(":") if name]
    if "unloaded" in answer and "own_python" not in answer:
        try:
            would_load = ask("doctor_modules").text("loaded").split(":")
        except EzpzError as error:
            names = [name.partition("/")[0] for name in answer["unloaded"]]
            yield error_finding("modules", error, shlex.join(["module", "avail", *names]))
            return
        if missing := [name for name in would_load if name and name not in loaded]:
            message = f"this machine's entry needs {listing(missing)}, which this shell lacks"
            yield Finding("modules", WARNING, message, setup_command())
            return
    if loaded:
        yield Finding("modules", OK, listing([*dict.fromkeys(answer.get("loaded", []) + loaded)]))


def check_project(_: CheckContext) -> Iterator[Finding]:
    answer = ask("project", sys.prefix)
    state, text, command = answer.get("state", ["", "", ""])
    remedy = f"{setup_command()} && {command}"
    if state == "synced":
        yield Finding("project", OK, text)
    elif state == "changed":
        yield Finding("project", WARNING, text, remedy)
    elif state == "unsynced" and "ours" in answer:  # users fill their own venvs in their own ways
        yield Finding("project", WARNING, f"ezpz_sync has not installed the {text}", remedy)
    if "shared" in answer:
        text, command = answer["shared"]
        yield Finding("project", WARNING, text, f"{setup_command()} && {command}")


def check_job(context: CheckContext) -> Iterator[Finding]:
    try:
        table = _as_dict(ask("doctor").get("env", []))
    except EzpzError:
        return  # check_machine has said why, and no job can be read without the table
    try:
        answer = ask("job", "", environ={**os.environ, "HOSTFILE": ""})
    except EzpzError as error:
        yield error_finding("scheduler", error, 'squeue --me || qstat -u "$USER"')
        return
    exports = _as_dict(answer["export"])
    scheduler, job_id = exports["EZPZ_JOB_SCHEDULER"], exports["EZPZ_JOB_ID"]
    outside = "none" if scheduler == "none" else f"{scheduler}, but this shell is in no job"
    yield Finding("scheduler", OK, f"{scheduler} job {job_id}" if job_id else outside)
    for line in answer.warnings:
        show = ["scontrol", "show", "job"] if scheduler == "slurm" else ["qstat", "-f"]
        remedy = shlex.join([*show, job_id]).removesuffix(" ''")
        yield Finding("scheduler", WARNING, line, remedy)

    before = dict(os.environ)
    try:
        answer = ask("job", "") if os.environ.get("HOSTFILE") else answer
    except EzpzError as error:
        yield error_finding("hostfile", error, "unset HOSTFILE")
        return
    os.environ.update(_as_dict(answer["export"]))
    job = current_job()
    yield _describe_hosts(job)
    yield from _leftovers(before)
    table_env = [name for name, value in table.items() if before.get(name) == value]
    yield from _check_launch(job, context._replace(table_env=table_env))


def _as_dict(settings: list[str]) -> dict[str, str]:
    return dict(setting.split("=", 1) for setting in settings)


def _describe_hosts(job: Job) -> Finding:
    gpus = count(job.gpus_per_host, f"{job.gpu_type} GPU".strip())
    each = " each" if job.num_hosts > 1 else ""
    message = f"{count(job.num_hosts, 'node')} ({listing(job.hosts())})"
    message += f", {gpus}{each}" if job.gpus_per_host else ", no GPUs"
    origin = f", from {job.hostfile}" if job.hostfile != job.hosts_path else ""
    return Finding("hostfile", OK, message + origin)


def _leftovers(env: dict[str, str]) -> Iterator[Finding]:
    """Find an earlier launch's variables. ezpz drops them; a bare `srun` or `python` does not."""
    if env.get("SLURM_STEP_ID") or env.get("TORCHELASTIC_RUN_ID"):
        return
    if "_cpu:" in (mask := env.get("SLURM_CPU_BIND", "")) and mask.startswith("quiet,"):
        names = " ".join(sorted(name for name in env if name.startswith("SLURM_CPU_BIND")))
        message = f"SLURM_CPU_BIND={mask} is another job's; a bare srun would pin its tasks so"
        yield Finding("variables", WARNING, message, f"unset {names}")
    if env.get("RANK") and env.get("WORLD_SIZE", "1") != "1":
        message = (
            f"RANK={env['RANK']} and WORLD_SIZE={env['WORLD_SIZE']} are set, so a lone python "
            "would wait for ranks that never come"
        )
        yield Finding("variables", WARNING, message, "unset RANK LOCAL_RANK WORLD_SIZE")


def _check_launch(job: Job, context: CheckContext) -> Iterator[Finding]:
    remote = bool(job.id) or job.hostfile != job.hosts_path
    login = job.scheduler != "none" and not remote
    context = context._replace(login=login, gpu_type=job.gpu_type, gpus=job.gpus_per_host)
    try:
        # Sites forbid mpiexec on login nodes, and a job there will use another launcher anyway.
        plan = make_plan(Options(["python"], [], {}, launcher="local" if login else ""))
    except EzpzError as error:
        yield error_finding("launcher", error, FIND_MPI)
        emit(context=context._replace(gpus=0))
        return
    master = plan.preset("MASTER_ADDR") or plan.master
    peers = [master, plan.job_hosts[1]] if job.num_hosts > 1 else []
    context = context._replace(launcher=plan.launcher, remote=remote, peers=peers)
    context = context._replace(preset_master=bool(plan.preset("MASTER_ADDR")))
    line = show_command(plan.line) or "local processes"
    emit(context=context, hosts=plan.job_hosts, hosts_path=job.hosts_path, line=line)
    yield _check_mpi(plan)
    yield from _check_threads(plan, remote, login)


def _check_mpi(plan: Plan) -> Finding:
    mpi4py = importlib.util.find_spec("mpi4py") is not None
    if is_switched_on("EZPZ_MPI_FIRST", environ=plan.env) and not mpi4py:
        message = "this machine's backend wants MPI started first, and mpi4py is missing"
        return Finding("mpi", WARNING, message, f"{setup_command()} && ezpz_install mpi4py")
    if not LAUNCHERS[plan.launcher].mpi_libraries:
        return Finding("mpi", OK, "not needed")
    return Finding("mpi", OK, f"{plan.launcher}, {shutil.which(plan.line[0])}")


def _check_threads(plan: Plan, remote: bool, login: bool) -> Iterator[Finding]:
    preset = os.environ.get("OMP_NUM_THREADS", "")
    if not re.fullmatch(r"( *[1-9]\d{0,8} *(, *\d+ *)*)?", preset):
        message = f"OMP_NUM_THREADS={preset!r} is not a number of threads"
        yield Finding("threads", WARNING, message, "unset OMP_NUM_THREADS")
        return
    # On a login node the number of ranks is unknown, and a host file gives no CPUs.
    ranks_on = [1] if login else expand_counts(plan.counts)
    cpus_on = expand_counts(plan.cpus) if remote else [len(allowed_cpus())]
    for host, ranks, cpus in zip(plan.hosts, ranks_on, cpus_on, strict=False):
        threads = int(thread_setting(max(cpus // ranks, 1)).partition(",")[0])
        message = f"{count(ranks, 'rank')} of {count(threads, 'thread')} on {count(cpus, 'CPU')}"
        if threads > 1 and ranks * threads > cpus > 0:
            message = f"OMP_NUM_THREADS={preset} puts {message}"
            yield Finding("threads", WARNING, message, "unset OMP_NUM_THREADS", hosts=[host])
        else:
            yield Finding("threads", OK, message, hosts=[host])


CHECKS: dict[str, Check] = {
    "machine": check_machine,
    "project": check_project,
    "scheduler": check_job,
    "space": space.check_shared_folders,
}


def main(context: CheckContext) -> None:
    run_checks(CHECKS, context)
