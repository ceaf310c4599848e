"""What the agents of one attempt are told. `Attempt` adds where it listens."""

import os
import re
import zlib

from ezpz.cluster import job_end, ports
from ezpz.cluster.devices import MASKS
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.python_command import is_python
from ezpz.plan import nested
from ezpz.plan.plan import Plan
from ezpz.probe.ezpz_probe import launchers
from ezpz.protocol.config import AgentConfig
from ezpz.store.run_folder import HOSTS
from ezpz.supervisor.heartbeats import heartbeat_interval
from ezpz.supervisor.session import Session
from ezpz.supervisor.starts import name_of_work
from ezpz.supervisor.stdin import goes_to_all, has_input

# ezpz sets these for the ranks, unless the user has.
DEFAULTS = (
    *("MASTER_PORT", "OMP_NUM_THREADS", "COLUMNS", "LINES"),
    *("SLURM_GRES", "I_MPI_HYDRA_BOOTSTRAP"),
)


def make_agent_config(session: Session, plan: Plan) -> AgentConfig:
    asked, limits = plan.asked, plan.limits
    given_flags = {flag.partition("=")[0] for flag in plan.line[1:]}
    own, tells_torchrun = plan.own_launcher, _may_start_torchrun(plan)
    return AgentConfig(
        command=[*plan.command, *(asked.resume_with if session.starts.is_later else ())],
        launcher=plan.launcher,
        counts=plan.commands,
        per_node=plan.per_node,
        preload=plan.preload,
        bind=plan.bind,
        cpus=plan.cpus,
        env=_rank_variables(session, plan),
        own_address=not plan.preset("MASTER_ADDR"),
        own_port=not plan.preset("MASTER_PORT"),
        output_connection=given_flags.isdisjoint(LAUNCHERS[plan.launcher].labelling_flags),
        label=asked.label,
        stdin_rank=asked.stdin_rank,
        input_to_all=goes_to_all(plan.launcher, asked.stdin_rank),
        one_stream=session.output.writer.same_file,
        grace=limits.grace,
        save_limit=limits.save,
        heartbeat=heartbeat_interval(plan.agents),
        report_waits=sorted({limits.late_after, limits.stall} - {0}),
        devices=tuple(own.seen for own in plan.devices),
        only_devices=all(own.seen == own.held for own in plan.devices),
        gpus=plan.job.gpus_per_host,
        folder_in_image=session.directory if plan.container else "",
        defaults=(*_defaults(plan), *(launchers.FOR_TORCHRUN if tells_torchrun else ())),
        own_flags=own.flags if own else (),
        own_flags_at=len(plan.command) - own.arguments if own else 0,
        own_ranks=own.ranks if own else 0,
        tells_torchrun=tells_torchrun,
    )


def _may_start_torchrun(plan: Plan) -> bool:
    """Tell whether the command is a script, once on each node, whose torchrun may span them."""
    if (
        plan.own_launcher
        or is_python(plan.command[0])
        or not 1 < len(plan.hosts) == plan.world_size
    ):
        return False
    if plan.command[0] == "env" and nested.find(plan.command[1:]):  # asks for one on each rank
        return False
    # The probe looks at torchrun's real line, but does not get into every container.
    line = nested.in_script(plan.command)
    is_alone = line and re.search(launchers.KEEPS_TO_ONE_NODE, line[0].partition(".py")[0])
    return not is_alone and not any(map(plan.preset, launchers.FOR_TORCHRUN))


def _defaults(plan: Plan) -> tuple[str, ...]:
    # Slurm gives each job a mask of its own, which may equal this launch's by chance.
    masks = () if plan.job.scheduler == "slurm" else MASKS
    users = os.environ | plan.asked.env
    return tuple(name for name in (*DEFAULTS, *masks) if name not in users)


def _run_id(session: Session, plan: Plan) -> str:
    """Return a name that the launch keeps after a requeue, or in --until-done's next job."""
    job = os.path.basename(plan.links.until_done) or plan.job.id
    if not job:
        return os.path.basename(session.folder.path)
    return f"{job}-{name_of_work(plan)}"


def _rank_variables(session: Session, plan: Plan) -> dict[str, str]:
    asked, folder, attempt = plan.asked, session.folder, len(session.verdicts)
    env = {
        "MASTER_ADDR": plan.preset("MASTER_ADDR") or plan.master,
        "MASTER_PORT": plan.preset("MASTER_PORT") or str(ports.choose_port()),
        "TORCHELASTIC_RESTART_COUNT": str(attempt),
        "EZPZ_ATTEMPT": str(attempt),
        "EZPZ_STDIN_RANK": str(asked.stdin_rank) if has_input() else "none",
        "EZPZ_RUN_ID": _run_id(session, plan),
    }
    # For probe/ezpz_lightning.py. A trial's requeue would cut the other trials short.
    may_requeue = LAUNCHERS[plan.launcher].is_slurm_step and not plan.trial
    env["EZPZ_REQUEUE"] = "1" if may_requeue and not asked.no_torchelastic else ""
    if not asked.no_torchelastic:
        env["TORCHELASTIC_RUN_ID"] = os.path.basename(folder.path)
    # For probe/ezpz_probe/trial.py.
    trial = plan.trial
    env["EZPZ_RUN_TRIAL"] = f"{zlib.crc32(os.fsencode(trial.file))} {trial.trial}" if trial else ""
    if plan.end:
        env[job_end.END] = env[job_end.SCHEDULERS_END] = plan.end
    if os.isatty(2):
        # The ranks write to pipes, and progress bars still need a width.
        columns, lines = os.get_terminal_size(2)
        env |= {"EZPZ_COLOR": "1", "COLUMNS": str(columns or 80), "LINES": str(lines or 24)}
    if not attempt and os.path.exists(folder.file(HOSTS)):
        env["EZPZ_JOB_HOSTS"] = folder.file(HOSTS)  # the library's own may be on this node's disk
    return env
