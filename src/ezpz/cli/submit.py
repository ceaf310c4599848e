"""`ezpz submit`."""

import difflib
import os
import re
import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ezpz.cli.launch import PREFIX, declare_flags
from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.plan.options import FLAGS, SPELLINGS

if TYPE_CHECKING:
    from ezpz.submit.request import Request
    from ezpz.sweep.trials import Trial

MOST_FINDINGS = 8
# sbatch's own flags, which become directives: srun would take them too, and mean something else.
SBATCH_SWITCHES = ("--exclusive", "--hold", "--no-requeue", "--requeue")
SBATCH_VALUES = re.compile(
    r"--(array|begin|comment|constraint|cpus-per-\w+|dependency|error|exclude|gpus(-per-\w+)?|gres"
    r"|licenses|mail-\w+|mem(-per-\w+)?|nodelist|ntasks(-per-\w+)?|output|qos|reservation|signal)"
)
SBATCH_SHORT = {
    "-a": "--array",
    "-C": "--constraint",
    "-e": "--error",
    "-G": "--gpus",
    "-J": "--job-name",
    "-o": "--output",
    "-w": "--nodelist",
}

# Flags of srun and of the mpiexecs, less their dashes, that look like a slip for one of ours.
LAUNCHERS_OWN = re.compile(
    r"hosts?|hostfile|g?env|(cpu_|gpu-)bind|n?pernode|do-not-launch|launcher(-exec)?|timeout"
    r"|tag-output|usage|[cg]pus-per-(rank|proc)"
)
# With the first flags a job runs in another folder or image; with the second it may find more.
ELSEWHERE = re.compile(r"(^| )(--(container|image|uenv|environment|chdir)|-D|--?wd(ir)?\b)")
MAY_BRING_FILES = re.compile(r"depend|prolog|stagein|PATH|(^| )(-d|--bbf?)\b")
COMMON = (
    *("nodes", "time", "queue", "account", "job_name", "until_done", "sweep", "follow", "dry_run"),
    *("launch_ranks_per_node", "launch_env"),
)


class SubmitCommand(TyperCommand):
    """Sorts the words before Click sees them.

    Click gets only submit's own flags: it would take `-nh` apart, and read on into the command.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value = {
            name: not getattr(param, "is_flag", False)
            for param in self.get_params(ctx)
            if not str(param.name).startswith(PREFIX)
            for name in param.opts + param.secondary_opts
        }
        ours, ctx.meta["launch_flags"], ctx.meta["command"] = split_words(args, takes_value)
        for name in (flag[0].partition("=")[0] for flag in ctx.meta["launch_flags"]):
            if "--no-check" not in ours and (meant := meant_for(name, [*takes_value, *SPELLINGS])):
                fix = f"did you mean {meant}? If it is the launcher's, add --no-check"
                raise EzpzError(f"unknown flag {name}", fix)
        return super().parse_args(ctx, ours)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the common flags first."""
        sections: dict[str, list[tuple[str, str]]] = {"Common options": [], "Other options": []}
        for param in self.get_params(ctx):
            title = "Common options" if param.name in COMMON else "Other options"
            sections[title] += filter(None, [param.get_help_record(ctx)])
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def meant_for(name: str, ours: list[str]) -> str:
    """Return the flag of ours that this word is a slip for, if any."""
    bare = name.lstrip("-")
    # A further word, as in --time-min, makes another flag.
    if name in (*ours, bare) or name.rpartition("-")[0] in ours or LAUNCHERS_OWN.fullmatch(bare):
        return ""
    directives = "--gpus-per-node --cpus-per-task --ntasks-per-node --dependency --reservation"
    known = [*ours, *SBATCH_SWITCHES, *SBATCH_SHORT.values(), *directives.split()]
    long = [flag[2:] for flag in known if flag.startswith("--") and len(flag) > 4]
    return "".join(f"--{near}" for near in difflib.get_close_matches(bare, long, n=1, cutoff=0.75))


def split_words(
    args: list[str], takes_value: dict[str, bool]
) -> tuple[list[str], list[list[str]], list[str]]:
    """Our flags, the launch's flags each with its value, and the rest."""
    ours: list[list[str]] = []
    theirs: list[list[str]] = []
    rest, foreign = list(args), False
    while rest and rest[0] != "--" and (foreign or rest[0].startswith("-")):
        if rest[0] == "-c" and "".join(rest[1:2]).isdecimal():
            rest[0] = "--cpus-per-task"
        if rest[0] == "-d" and "".join(rest[1:2]).startswith(("after", "singleton")):
            rest[0] = "--dependency"  # otherwise it is the depth of PALS
        rest[0] = SBATCH_SHORT.get(rest[0], rest[0])
        name, has_value, _ = rest[0].partition("=")
        if name in SBATCH_SWITCHES or SBATCH_VALUES.fullmatch(name):
            ours.append(["--option", _take_directive(rest)])
            continue
        if name in takes_value or re.match(r"-([Nt]\d|A\w|q(?!uiet$)\w)", name):
            wants_value, keep = takes_value.get(name, False), ours
        elif name in SPELLINGS:
            wants_value, keep = bool(SPELLINGS[name].value), theirs
        elif "--" in rest:  # for the launcher
            wants_value, keep, foreign = False, theirs, True
        elif name in ("-m", "-c"):
            break
        else:
            near = difflib.get_close_matches(name, [*takes_value, *SPELLINGS], n=1, cutoff=0.75)
            fix = f"did you mean {near[0]}?" if near else "--option passes a flag to the scheduler"
            raise EzpzError(f"unknown flag {name}", fix)
        length = 2 if wants_value and not has_value and rest[1:2] != ["--"] else 1
        keep.append(rest[:length])
        del rest[:length]
    return [word for flag in ours for word in flag], theirs, rest


def _take_directive(rest: list[str]) -> str:
    name, has_value, value = rest.pop(0).partition("=")
    if not has_value and name not in SBATCH_SWITCHES:
        if not rest or rest[0].startswith("-"):
            raise EzpzError(f"{name} needs a value", f"write {name}=VALUE")
        value = rest.pop(0)
    return f"{name}={shlex.quote(value)}" if value else name


def submit(
    context: typer.Context,
    nodes: Annotated[
        int | None,
        typer.Option(
            "-N", "--nodes", min=1, metavar="N", help="nodes, without the spares (default: 1)"
        ),
    ] = None,
    time: Annotated[
        str, typer.Option("-t", "--time", metavar="TIME", help="wall time (default: 01:00:00)")
    ] = "",
    queue: Annotated[
        str,
        typer.Option(
            "-q", "--queue", "-p", "--partition", metavar="NAME", help="queue or partition"
        ),
    ] = "",
    account: Annotated[
        str,
        typer.Option(
            "-A", "--account", metavar="NAME", help="who pays (default: $PBS_ACCOUNT or $PROJECT)"
        ),
    ] = "",
    filesystems: Annotated[
        str, typer.Option(metavar="LIST", help="for PBS sites that ask, such as home:flare")
    ] = "",
    job_name: Annotated[
        str, typer.Option(metavar="NAME", help="the job's name (default: the program's)")
    ] = "",
    scheduler: Annotated[
        str, typer.Option(metavar="NAME", help="slurm, pbs or torque (default: the one found)")
    ] = "",
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="one more directive, such as --qos=long; repeatable"),
    ] = None,
    env: Annotated[
        str,
        typer.Option(
            envvar="EZPZ_SETUP_ENV",
            metavar="SETUP",
            help="a file or commands that set the job up (default: the active environment)",
        ),
    ] = "",
    launch: Annotated[bool, typer.Option(help="run on every rank, or once")] = True,
    until_done: Annotated[
        bool,
        typer.Option("--until-done", help="go on in a new job after the wall time or a lost node"),
    ] = False,
    max_jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="the most jobs for --until-done (default: 10)"),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="run the files as they will be, not as they are now")
    ] = False,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="keep the job's copy of the code for good")
    ] = False,
    sweep: Annotated[
        str, typer.Option(metavar="FILE", help="run this file's commands, as ezpz sweep does")
    ] = "",
    at_once: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="the most trials of --sweep at once")
    ] = None,
    if_changed: Annotated[
        str, typer.Option(metavar="rerun|keep", help="for trials that are done, of older code")
    ] = "",
    follow: Annotated[
        bool, typer.Option("--follow", help="show the output, and exit with the job's status")
    ] = False,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="do not check the program's files and imports")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="only print the script")] = False,
    **_: object,
) -> None:
    """Queue a job that launches a command in the active environment."""
    from ezpz.submit import submission
    from ezpz.submit.request import SubmitArgs, make_request
    from ezpz.submit.site import find_site

    trials = _read_sweep(sweep, context.meta["launch_flags"], if_changed) if sweep else []
    args = SubmitArgs(
        launch_flags=context.meta["launch_flags"],
        command=context.meta["command"],
        nodes=nodes,
        time=time,
        queue=queue,
        account=account,
        filesystems=filesystems,
        name=job_name,
        options=tuple(option or ()),
        env=env,
        launch=launch,
        until_done=until_done,
        max_jobs=max_jobs,
        sweep=sweep,
        trials=tuple(trial.command for trial in trials),
        if_changed=if_changed,
        at_once=at_once,
    )
    if live and snapshot:
        raise EzpzError("with --live there is no copy of the code to keep", "leave one flag out")
    request = make_request(args, find_site(scheduler))._replace(is_live=live)
    if not (no_check or env):
        _check(request, [["env", *trial.words()] for trial in trials] or [request.command], dry_run)
    raise typer.Exit(submission.submit(request, dry_run, follow, snapshot))


def _check(request: "Request", commands: list[list[str]], dry_run: bool) -> None:
    """Refuse what must fail. Only warn if the job may find other files than there are now."""
    from ezpz.doctor.finding import ERROR
    from ezpz.doctor.program import check_commands

    flags = " ".join([*request.options, *(request.launch_flags or ())])
    if ELSEWHERE.search(flags):
        return
    may_differ = dry_run or request.is_live or MAY_BRING_FILES.search(flags)
    venv = request.environment.venv
    path = [os.path.join(venv, "bin")] * bool(venv) + os.get_exec_path()
    env = os.environ | {"PATH": ":".join(path)} | request.variables
    found = check_commands(commands, env)
    errors = [] if may_differ else [each for each in found if each.status == ERROR]
    for finding in (errors or found)[:MOST_FINDINGS]:
        if errors:
            messages.error(finding.message, finding.remedy)
        else:
            messages.warn(f"{finding.message}; fix: {finding.remedy}")
    if errors:
        more = f", with {len(errors)} mistakes in all" if errors[MOST_FINDINGS:] else ""
        messages.say(f"nothing was queued{more}; --no-check submits it all the same")
        raise typer.Exit(1)


def _read_sweep(path: str, launch_flags: list[list[str]], if_changed: str) -> list["Trial"]:
    """The file's commands. What the sweep would refuse is refused before it waits in the queue."""
    from ezpz.sweep.command import parse_sweep_options
    from ezpz.sweep.ledger import Ledger
    from ezpz.sweep.trials import read_trials

    if os.path.exists(path) and not os.path.isfile(path):
        raise EzpzError(f"{path} is not a file that the job can read", "save the commands in one")
    flags = [*launch_flags, [f"--if-changed={if_changed}"] if if_changed else []]
    options, *_ = parse_sweep_options([*(word for flag in flags for word in flag), "--", path])
    trials = read_trials(path)
    Ledger(path, trials, options).left_to_run(if_changed)
    return trials


def register(app: typer.Typer) -> None:
    passed = [flag for flag in FLAGS if flag.field not in ("help", "dry_run", "hostfile", "filter")]
    declare_flags(submit, (flag._replace(spellings=flag.spellings.split()[0]) for flag in passed))
    epilog = "The usual flags of sbatch, such as --gpus-per-node and --mem, become directives."
    app.command(cls=SubmitCommand, options_metavar="[OPTIONS] [--] COMMAND...", epilog=epilog)(
        submit
    )
