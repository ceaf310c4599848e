"""What a launch says and records before its first attempt."""

import itertools
import os
import sys
import time
from collections.abc import Iterator

import ezpz
from ezpz.cluster.library import ask
from ezpz.common.processes import Process, lineage
from ezpz.common.secrets import show_command
from ezpz.plan.claims import describe
from ezpz.plan.plan import Plan
from ezpz.protocol.config import SNAPSHOT
from ezpz.store.records import as_json
from ezpz.store.run_folder import HOSTS, RUN, STARTED, HostProcess, RunInfo, public_variables
from ezpz.supervisor.session import Session

_DAEMONS = ("slurmstepd", "pbs_mom")


def announce(session: Session, plan: Plan, has_spares: bool) -> None:
    folder = session.folder
    if folder.warning:
        session.warn(f"{folder.warning}; using {folder.shown}")
    for warning in plan.warnings:
        session.warn(warning)
    if plan.asked.auto_retry:
        _check_failover(session, plan, has_spares)
    if not plan.asked.quiet:
        session.printer.info(f"launching {plan.summary()}: {plan.shown()}")
        if plan.devices:
            session.printer.info(f"taking {describe(plan.hosts, plan.devices)}")
        session.printer.info(f"run folder {folder.shown}")
    folder.write_code(session.directory)
    folder.write_now(HOSTS, "\n".join([*plan.job_hosts, ""]))
    python = sys.version.split()[0]
    versions = {"ezpz": ezpz.__version__, "python": python, "torch": session.torch_version}
    if plan.container:  # the image has its own
        versions = {"ezpz": ezpz.__version__}
    runtime = plan.container.prefix if plan.container else []
    is_copy = SNAPSHOT in plan.env  # then the plan may have paths that no user typed
    info = RunInfo(
        command=show_command(plan.asked.command if is_copy else plan.command),
        directory=session.directory,
        started=time.strftime(STARTED),
        machine=plan.job.machine,
        scheduler=plan.job.scheduler,
        job=plan.job.id,
        launcher=plan.launcher,
        launcher_line=show_command([*plan.line, *runtime]),
        ranks=plan.world_size,
        ranks_per_host=plan.counts,
        hosts=plan.hosts,
        versions={name: version for name, version in versions.items() if version},
        supervisor=HostProcess(os.uname().nodename, os.getpid()),
        sweep=plan.trial,
        variables=public_variables(plan.asked.env),
        logs=_output_files(is_batch := bool(plan.job.id) and _is_batch()),
        is_batch=is_batch,
        **plan.links._asdict(),
    )
    folder.write_now(RUN, as_json(info))


def _is_batch() -> bool:
    """Tell whether a job's script started us. A job may also serve terminals, as Jupyter does."""
    kinds = os.environ.get("ENVIRONMENT"), os.environ.get("PBS_ENVIRONMENT")
    is_job = "BATCH" in kinds or "PBS_BATCH" in kinds
    return is_job and not any(each.has_terminal for each in _ancestors())


def _ancestors() -> Iterator[Process]:
    """Yield this process and its parents, up to the scheduler's own."""
    return itertools.takewhile(lambda each: each.name not in _DAEMONS, lineage(os.getpid()))


def _output_files(is_batch: bool) -> list[str]:
    """Return the files behind stdout and stderr. Behind a pipe, a job's script has its log."""
    for pid in [each.pid for each in _ancestors()] if is_batch else [os.getpid()]:
        paths = (os.path.realpath(f"/proc/{pid}/fd/{stream}") for stream in (1, 2))
        if files := list(filter(os.path.isfile, dict.fromkeys(paths))):
            return files
    return []


def _check_failover(session: Session, plan: Plan, has_spares: bool) -> None:
    if not has_spares:
        session.warn("--auto-retry has no spare node; keep some back with --spare-nodes N")
    elif plan.job.id and (outcome := ask("node_loss").text("outcome")) != "0":
        slurm = plan.job.scheduler == "slurm"
        flag = "--no-kill" if slurm else "-W tolerate_node_failures=all"
        lacks = "lacks" if outcome == "1" else "may lack"
        session.warn(f"this job {lacks} {flag}, without which losing a node ends it")
