"""From the user's flags and the site's entry to a complete, checked request."""

import math
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from ezpz.cluster.library import ask, library_path
from ezpz.common.python_command import read_python_command
from ezpz.errors import EzpzError
from ezpz.plan import nested
from ezpz.plan.options import Options, parse_options
from ezpz.plan.own_launcher import read_line
from ezpz.plan.stdin_program import reads_program
from ezpz.scheduler.named import scheduler_named
from ezpz.submit.command import refuse_second_launch
from ezpz.submit.environment import Environment, read_environment
from ezpz.submit.site import Site

USUAL_QUEUE, USUAL_FILESYSTEMS, USUAL_TIME = "debug", "home", "01:00:00"
LONGEST_NAME = 64
USUAL_MAX_JOBS = 10
# Each captures days, hours, minutes and seconds.
_TIMES = (
    r"(\d+)-(\d+)(?::([0-5]?\d)(?::([0-5]?\d))?)?",
    r"()(\d+):([0-5]?\d):([0-5]?\d)",
    r"()(?:(\d+)h)?(?:(\d+)m?)?(?::([0-5]\d))?",
)


class SubmitArgs(NamedTuple):
    """The flags as given."""

    launch_flags: list[list[str]]  # each with its value
    command: list[str]
    nodes: int | None = None
    time: str = ""
    queue: str = ""
    account: str = ""
    filesystems: str = ""
    name: str = ""
    options: tuple[str, ...] = ()
    env: str = ""
    launch: bool = True
    until_done: bool = False
    max_jobs: int | None = None
    sweep: str = ""
    trials: tuple[list[str], ...] = ()  # the commands in that file
    at_once: int | None = None
    if_changed: str = ""


class Request(NamedTuple):
    scheduler: str
    name: str
    nodes: int  # with the spares
    seconds: int
    queue: str
    account: str
    filesystems: str
    select: str
    options: tuple[str, ...]  # the site's, then the user's
    own_options: tuple[str, ...]
    ranks_per_node: int | None
    survives_node_loss: bool
    directory: str
    library: str
    environment: Environment
    variables: dict[str, str]  # of -x
    launch_flags: list[str] | None  # less -x; None runs the command without a launch
    command: list[str]
    warnings: list[str]
    max_jobs: int = 0  # 0 without --until-done
    sweep: bool = False  # then the command is the sweep's file
    trials: tuple[list[str], ...] = ()  # the commands in that file
    python: str = ""  # that runs ezpz's own steps in the job
    is_live: bool = False  # the job runs the files as they are when it reads them
    whole_node: tuple[str, ...] = ()
    queue_is_qos: bool = False
    omitted: tuple[str, ...] = ()
    nodes_can_submit: bool = True


def make_request(args: SubmitArgs, site: Site) -> Request:
    args = _as_sweep(args._replace(options=tuple(_option(text, site) for text in args.options)))
    if args.command in ([], ["--"]):
        raise EzpzError("there is no command to submit", "ezpz submit [FLAGS] -- python train.py")
    words = [word for flag in args.launch_flags for word in flag]
    launch = parse_options([*words, *args.command])
    flags = [flag for flag in args.launch_flags if flag[0].partition("=")[0] != "-x"]
    if flags and not args.launch:
        raise EzpzError(f"{flags[0][0]} is a flag of the launch", "leave it or --no-launch out")
    if launch.hostfile:
        raise EzpzError("the scheduler chooses a job's hosts", "leave --hostfile out")
    if args.sweep:
        flags += [[f"--at-once={args.at_once}"]] if args.at_once else []
        flags += [[f"--if-changed={args.if_changed}"]] if args.if_changed else []
    elif args.launch:
        refuse_second_launch(launch.command)
    if not args.sweep and reads_program(launch.command):
        raise EzpzError(
            "the command reads its program from standard input, and a job has none",
            "save the program in a file, and submit the command with that file's name",
        )
    is_launched = args.launch and not args.sweep
    line = read_line(launch.command, os.environ | launch.env) if is_launched else None
    nodes = _count_nodes(args.nodes, launch) or (line and line.nodes) or 1
    environment, used = read_environment(args.env), launch.nodes or nodes
    fullest = math.ceil(launch.ranks / used) if launch.ranks else None
    if is_launched:
        each = launch.ranks_per_node or fullest or 1
        nested.refuse_mpi_launcher(launch.command, used * each)
        if line and (own := line.fit(used, each if each > 1 else 0, gpus=0).ranks) > 1:
            fullest = own
    sbatch = os.environ if site.scheduler == "slurm" else {}
    queue_variable = "SBATCH_QOS" if site.queue_is_qos else "SBATCH_PARTITION"
    queue = args.queue or sbatch.get(queue_variable) or site.queue
    if not (queue or site.whole_node or scheduler_named(site.scheduler).lacks_queue(USUAL_QUEUE)):
        queue = USUAL_QUEUE
    # Another queue may have other nodes than the entry describes.
    whole_node = site.whole_node if site.queue in ("", queue) else ()
    return Request(
        scheduler=site.scheduler,
        name=_job_name(args.name or Path(args.sweep).stem, launch.command),
        nodes=nodes + (launch.spare_nodes or 0),
        seconds=read_time(args.time or sbatch.get("SBATCH_TIMELIMIT") or USUAL_TIME),
        queue=_word(queue, "queue"),
        account=_word(_account(args.account or sbatch.get("SBATCH_ACCOUNT", ""), site), "account"),
        filesystems=_word(_filesystems(args.filesystems, site, environment), "file systems"),
        select=_word(site.select, "submit.select"),
        options=(*(_option(text, site) for text in site.options), *args.options),
        own_options=args.options,
        ranks_per_node=None if args.sweep else launch.ranks_per_node or fullest,
        survives_node_loss=launch.auto_retry,
        directory=os.getcwd(),
        library=library_path(),
        environment=environment,
        variables=launch.env,
        launch_flags=[word for flag in flags for word in flag] if args.launch else None,
        command=launch.command,
        warnings=_warnings(args, site, launch),
        max_jobs=_max_jobs(args, site, queue),
        sweep=bool(args.sweep),
        trials=args.trials,
        python=sys.executable,
        whole_node=tuple(_option(text, site) for text in whole_node),
        queue_is_qos=site.queue_is_qos,
        omitted=site.omitted,
        nodes_can_submit=site.nodes_can_submit,
    )


def _as_sweep(args: SubmitArgs) -> SubmitArgs:
    """Make a sweep's file its command. The launch's sizes are then a trial's, not the job's."""
    if not args.sweep:
        if args.at_once or args.if_changed:
            flag = "--at-once" if args.at_once else "--if-changed"
            raise EzpzError(f"{flag} is for the trials of a sweep", "add --sweep FILE")
        return args
    if args.command not in ([], ["--"]):
        raise EzpzError("a sweep's commands are in its file", "leave the command or --sweep out")
    if not args.launch:
        raise EzpzError("each trial of a sweep is a launch", "leave --no-launch out")
    if any(re.match(r"-[aJ]|--array|-t (?=\d+-)", option) for option in args.options):
        raise EzpzError("each task of an array would run the whole sweep", "leave the array out")
    return args._replace(command=["--", args.sweep])


def _max_jobs(args: SubmitArgs, site: Site, queue: str) -> int:
    if not args.until_done:
        if args.max_jobs:
            raise EzpzError("--max-jobs limits the jobs of --until-done", "add --until-done")
        return 0
    of_slurm = r"-[aH]|--(array|hold|wait|requeue)(=|\s|$)"
    unsuited = of_slurm if site.scheduler == "slurm" else r"-[Jth]"
    for option in args.options:
        if re.match(unsuited, option):
            raise EzpzError(
                f"--until-done cannot repeat a job with {option}",
                "leave it out: the run queues its own jobs, and --sweep FILE runs many trials",
            )
    queues = [queue, *re.findall(r"(?:^| )(?:--qos[= ]|-q ?)(\S+)", " ".join(args.options))]
    if args.max_jobs != 1 and (unsuited_queues := set(queues) & set(site.one_job_queues)):
        raise EzpzError(
            f"{min(unsuited_queues)} takes only one job from you, so --until-done cannot go on",
            f"use -q {site.long_queue}" if site.long_queue else "choose another queue or QOS",
        )
    return args.max_jobs or USUAL_MAX_JOBS


def read_time(text: str) -> int:
    """Read a wall time as seconds. A bare number is minutes, as for Slurm."""
    found = next(filter(None, (re.fullmatch(form, text) for form in _TIMES)), None)
    parts = [int(part or 0) for part in found.groups()] if found and len(text) < 20 else []
    seconds = sum(part * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=False))
    if not seconds:
        raise EzpzError(f"{text!r} is not a wall time", "write it like 01:30:00, 90m or 2-00:00:00")
    return seconds


def _count_nodes(given: int | None, launch: Options) -> int:
    """Return how many the flags ask for; 0 if they leave that open."""
    sizes = (str(size or "") for size in (launch.ranks, launch.ranks_per_node, launch.nodes))
    needed = int(ask("sizes", *sizes).text("nodes") or 0)
    if given and needed > given:
        raise EzpzError(f"the launch needs {needed} nodes, and -N asks for {given}", "raise -N")
    return given or needed


def _job_name(given: str, command: list[str]) -> str:
    """Name the job with only harmless characters, as it goes into a directive and a file name."""
    python = read_python_command(command)
    program = python.target if python and python.mode != "-c" else command[0]
    name = given or os.path.basename(program).removesuffix(".py").removesuffix(".sh")
    return re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip("_.+-")[:LONGEST_NAME] or "job"


def _account(given: str, site: Site) -> str:
    project = os.environ.get("PROJECT", "")  # at some sites it names a folder
    account = given or os.environ.get("PBS_ACCOUNT") or ("" if "/" in project else project)
    if not account and "account" in site.required:
        raise EzpzError(
            f"{site.name} takes no job without an account", "add -A PROJECT, or export PROJECT"
        )
    return account


def _filesystems(given: str, site: Site, environment: Environment) -> str:
    if given or site.filesystems or "filesystems" not in site.required:
        return (given or site.filesystems).replace(",", ":")
    home = os.path.realpath(os.path.expanduser("~"))
    for folder in (os.getcwd(), environment.venv or home):
        if os.path.commonpath([home, os.path.realpath(folder)]) != home:
            raise EzpzError(
                f"{site.name} must be told a job's file systems, and {folder} is not in home",
                "add --filesystems home:NAME (`qstat -Bf` lists the names)",
            )
    return USUAL_FILESYSTEMS


def _word(text: str, what: str) -> str:
    if not re.fullmatch(r"(\w[\w.,:=@+/-]*)?", text, re.ASCII):
        raise EzpzError(f"cannot use {text!r} as the {what}", "use letters, digits and .,:=@+/_-")
    return text


def _option(text: str, site: Site) -> str:
    if text.startswith("--array=") and site.scheduler != "slurm":
        text = text.replace("--array=", "-J " if site.scheduler == "pbs" else "-t ", 1)
    if text.startswith("--") and site.scheduler != "slurm":
        raise EzpzError(
            f"{text.partition('=')[0]} is a flag of sbatch, and this job goes to qsub",
            "give qsub's own with --option; for sizes, as in --option='-l select=1:ngpus=4'",
        )
    if not text.startswith("-") or not text.isprintable():
        raise EzpzError(
            f"cannot use {text!r} as an option for the scheduler",
            "give one line that starts with a dash: --option=--gpus-per-node=4",
        )
    return text


def _warnings(args: SubmitArgs, site: Site, launch: Options) -> list[str]:
    warnings = []
    is_once = launch.ranks_per_node == 1 or launch.ranks == 1 or args.sweep or not args.launch
    if not (is_once or nested.find(launch.command)) and (inner := nested.in_script(launch.command)):
        warnings.append(
            f"the command seems to start {inner[1]}, and will run once for each task or GPU; "
            "for once on each node, add -ppn 1"
        )
    if names := [word.partition("=")[0] for word in launch.launcher_flags if word.startswith("-")]:
        warnings.append(
            f"{' and '.join(names)} will go to the launcher, inside the job; "
            "--option passes a flag to the scheduler"
        )
    asked = " ".join(site.options + args.options)
    names_gpus = re.search(r"(^| )(-G|--gpus|--gres)", " ".join(args.options))
    if names_gpus and not re.search(r"(^| )(-c|--cpus-per|--exclusive)", asked):
        warnings.append(
            "the job asks for GPUs but no CPUs, so a node's ranks may have to share one CPU; "
            "add --cpus-per-gpu N, or --exclusive for whole nodes"
        )
    if launch.auto_retry and site.scheduler == "torque":
        warnings.append("Torque cannot be asked to keep a job that loses a node")
    if args.filesystems and site.scheduler == "slurm":
        warnings.append("--filesystems means nothing to Slurm, and is left out")
    return warnings
