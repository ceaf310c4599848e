"""A launch from plan to verdict, through as many attempts as the user allows."""

import contextlib
import os
import shlex
import shutil
import sys
import time

import ezpz
from ezpz.cluster.library import ask
from ezpz.common.secrets import redact, show_command
from ezpz.errors import EzpzError
from ezpz.launch.agent.rendezvous import hold_port
from ezpz.launch.attempt import Attempt
from ezpz.launch.options import DEFAULT_GRACE, Options
from ezpz.launch.plan import Plan, make_plan
from ezpz.launch.protocol import SET_PREFIX, Orders
from ezpz.launch.retry import Retries
from ezpz.launch.run_folder import HOSTS, RUN
from ezpz.launch.session import Session
from ezpz.launch.stdin import has_input
from ezpz.launch.verdict import Verdict
from ezpz.stage import NodesFailed, staged_plan

# Below the ports that Linux gives to outgoing connections, and torchrun's 29400 and 29500.
PORTS = range(20000, 29400)
PORT_TRIES = 20
CLOCK_SLACK = 5.0  # between the scheduler and this host
# However many agents there are, about this many heartbeats arrive each second at most.
HEARTBEAT, HEARTBEATS_A_SECOND = 2.0, 2000


def supervise(options: Options) -> int:
    # Or the next pipe would take the place of a standard stream that the caller closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    plan = make_plan(options)
    if options.dry_run:
        for warning in plan.warnings:
            print(f"ezpz: warning: {warning}", file=sys.stderr)
        address = plan.preset("MASTER_ADDR") or plan.master
        print(f"# {plan.summary()}, {plan.launcher}, MASTER_ADDR={address}\n{plan.shown()}")
        return 0
    session = Session(options)
    try:
        verdict = _run_attempts(session, plan)
    except EzpzError as error:
        session.record(Verdict("launcher", error.status, error.cause), final=True)
        raise
    finally:
        session.signals.close()
    session.record(verdict, final=True)
    if verdict.kind == "launcher" and options.launcher_flags:
        hint = ("hint", f"ezpz passed these on to it: {show_command(options.launcher_flags)}")
        verdict = verdict._replace(details=(*verdict.details, hint))
    if verdict.status:
        more = ("more", f"ezpz report {shlex.quote(session.folder.shown)}")
        _show(session, verdict._replace(details=(*verdict.details, more)))
    elif options.errand:
        shutil.rmtree(session.folder.path, ignore_errors=True)
    return verdict.status


def _show(session: Session, verdict: Verdict) -> None:
    session.output.say(redact("\n".join(verdict.lines())))


def _run_attempts(session: Session, plan: Plan) -> Verdict:
    options = session.options
    retries = Retries(options, plan.hosts, plan.job_hosts)
    _announce(session, plan, retries)
    first_host = plan.hosts[0]
    while True:
        verdict = _staged_attempt(session, plan) if options.stage else _attempt(session, plan)
        at_limit = time.time() > float(plan.end or "inf") - CLOCK_SLACK
        if at_limit and verdict.kind == "stopped":
            verdict = verdict._replace(cause="stopped at the job's time limit")
        out_of_time = session.warned_of_the_end or at_limit
        step = retries.after(verdict._replace(kind="stopped") if out_of_time else verdict)
        if not step.go_on or session.ending_signal:
            note = [("note", step.why)] if step.why and not step.go_on else []
            return verdict._replace(details=(*verdict.details, *note))
        session.record(verdict, final=False)
        _show(session, verdict)
        session.output.say(f"ezpz: {step.why}")
        session.pause(step.pause)
        if session.ending_signal:
            return verdict
        session.verdicts.append(verdict)
        if step.swapped:
            hosts = f"{HOSTS}-{len(session.verdicts)}"
            if not session.folder.write(hosts, "\n".join([*retries.hosts, ""])):
                return session.verdicts.pop()
            plan = make_plan(options, session.folder.file(hosts), plan.counts)
            if plan.hosts[0] != first_host and plan.preset("MASTER_ADDR"):
                session.warn(f"rank 0 has moved, so MASTER_ADDR is now {plan.master}")
                plan.env["MASTER_ADDR"] = plan.env[SET_PREFIX + "MASTER_ADDR"] = plan.master


def _staged_attempt(session: Session, plan: Plan) -> Verdict:
    try:
        plan = staged_plan(plan)
    except NodesFailed as failure:
        if not session.options.auto_retry:
            raise
        fix, hosts = (("fix", failure.fix),) * bool(failure.fix), tuple(failure.hosts)
        return Verdict("launcher", failure.status, failure.cause, details=fix, lost_hosts=hosts)
    return _attempt(session, plan)


def _announce(session: Session, plan: Plan, retries: Retries) -> None:
    folder = session.folder
    if folder.warning:
        session.warn(f"{folder.warning}; using {folder.shown}")
    for warning in plan.warnings:
        session.warn(warning)
    if session.options.auto_retry:
        _check_failover(session, plan, retries)
    if not session.options.quiet:
        session.output.say(f"ezpz: launching {plan.summary()}: {plan.shown()}")
        session.output.say(f"ezpz: run folder {folder.shown}")
    folder.write(HOSTS, "\n".join([*plan.job_hosts, ""]))
    folder.write_json(
        RUN,
        {
            "command": show_command(plan.command),
            "directory": os.getcwd(),
            "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "machine": plan.env.get("EZPZ_JOB_MACHINE", ""),
            "scheduler": plan.env["EZPZ_JOB_SCHEDULER"],
            "job": plan.env.get("EZPZ_JOB_ID", ""),
            "array_task": plan.env.get("SLURM_ARRAY_TASK_ID", plan.env.get("PBS_ARRAY_INDEX", "")),
            "launcher": plan.launcher,
            "launcher_line": show_command(plan.line),
            "ranks": plan.world_size,
            "ranks_per_host": plan.counts,
            "hosts": plan.hosts,
            "versions": _versions(),
            "supervisor": {"host": os.uname().nodename, "pid": os.getpid()},
        },
    )


def _check_failover(session: Session, plan: Plan, retries: Retries) -> None:
    if not retries.spares:
        session.warn("--auto-retry has no spare node; keep some back with --spare-nodes N")
    elif plan.env.get("EZPZ_JOB_ID") and (outcome := ask("node_loss").text("outcome")) != "0":
        slurm = plan.env["EZPZ_JOB_SCHEDULER"] == "slurm"
        flag = "--no-kill" if slurm else "-W tolerate_node_failures=all"
        lacks = "lacks" if outcome == "1" else "may lack"
        session.warn(f"this job {lacks} {flag}, without which losing a node ends it")


def _versions() -> dict[str, str]:
    versions = {"ezpz": ezpz.__version__, "python": sys.version.split()[0]}
    # From its folder's name: importlib.metadata would cost more than the rest of a launch.
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.startswith("torch-") and name.endswith(".dist-info"):
                    return versions | {"torch": name[len("torch-") : -len(".dist-info")]}
    return versions


def _attempt(session: Session, plan: Plan) -> Verdict:
    """A port that we chose and find taken is no failure, and costs no retry."""
    for trial in range(PORT_TRIES):
        orders = _orders(session, plan, trial)
        attempt = Attempt(session, plan, orders)
        verdict = attempt.run()
        ours = orders.own_port and orders.env["MASTER_PORT"] in verdict.cause
        if verdict.kind != "port" or not ours or session.ending_signal:
            break
        if attempt.evidence.failures[verdict.rank or 0].stack:  # the program had begun
            if trial:
                break
            session.warn("another program took the rendezvous port; starting again on a new one")
    return verdict


def choose_port() -> int:
    """One that is free here, which is usually rank 0's host. Its agent has the last word."""
    for _ in range(PORT_TRIES):
        port = PORTS[int.from_bytes(os.urandom(4), "big") % len(PORTS)]
        with contextlib.suppress(OSError), hold_port(port):
            break
    return port


def _orders(session: Session, plan: Plan, trial: int) -> Orders:
    options, folder, attempt = session.options, session.folder, len(session.verdicts)
    env = {
        "MASTER_ADDR": plan.preset("MASTER_ADDR") or plan.master,
        "MASTER_PORT": plan.preset("MASTER_PORT") or str(choose_port()),
        "TORCHELASTIC_RUN_ID": os.path.basename(folder.path),
        "TORCHELASTIC_RESTART_COUNT": str(attempt),
        "EZPZ_ATTEMPT": str(attempt),
        "EZPZ_STDIN_RANK": str(options.stdin_rank) if has_input() else "none",
    }
    if plan.end:
        env["EZPZ_JOB_END"] = plan.end
    if os.isatty(2):
        # The ranks write to pipes, and progress bars still need a width.
        columns, lines = os.get_terminal_size(2)
        env |= {"EZPZ_COLOR": "1", "COLUMNS": str(columns or 80), "LINES": str(lines or 24)}
    if not attempt and os.path.exists(folder.file(HOSTS)):
        env["EZPZ_JOB_HOSTS"] = folder.file(HOSTS)  # the library's own may be on this node's disk
    return Orders(
        command=plan.command,
        launcher=plan.launcher,
        counts=plan.counts,
        per_node=plan.per_node,
        preload=plan.preload,
        bind=plan.bind,
        cpus=plan.env.get("EZPZ_JOB_CPUS", ""),
        env=env,
        own_address=not plan.preset("MASTER_ADDR"),
        own_port=not plan.preset("MASTER_PORT"),
        control_file=folder.file(f"control-{attempt}-{trial}"),
        stdin_rank=options.stdin_rank,
        one_stream=session.output.same_file,
        grace=DEFAULT_GRACE if options.grace is None else options.grace,
        heartbeat=max(HEARTBEAT, plan.world_size / HEARTBEATS_A_SECOND),
    )
