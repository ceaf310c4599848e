"""`ezpz runs`, `ezpz report`, `ezpz stacks` and `ezpz kill`."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ezpz.common.messages import show
from ezpz.errors import EzpzError

RunArgument = Annotated[
    str,
    typer.Argument(
        help="A run folder, a job id or a project's folder; by default the latest run here.",
        show_default=False,
    ),
]


def runs(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FOLDER", help="where to look (default: here)"),
    ] = None,
    sort: Annotated[
        str, typer.Option(metavar="METRIC", help="add its last value, and put the lowest first")
    ] = "",
    best: Annotated[
        str, typer.Option(metavar="METRIC", help="add its best value, and put the best first")
    ] = "",
    reverse: Annotated[
        bool, typer.Option("--reverse", "-r", help="put the highest, or the latest, first")
    ] = False,
    last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="only the N that started last")
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="only running, queued, failed, lost, stopped or done"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="print a list for scripts")] = False,
) -> None:
    """List the runs below this folder, and how they differ."""
    from ezpz.views.listing import list_runs

    print_any_character()
    states = [name for names in state or () for name in names.lower().split(",")]
    if sort and best:
        raise EzpzError("--sort and --best each give an order", "leave one of them out")
    list_runs(folders or [], sort or best, reverse, as_json, states, last, by_best=bool(best))


def report(run: RunArgument = "") -> None:
    """Show what a launch ran, where, and how it ended."""
    from ezpz.views.report import show_report

    print_any_character()
    show_report(run)


def stacks(run: RunArgument = "") -> None:
    """Show where every rank of a running launch is. This does not disturb it."""
    from ezpz.views.report import show_stacks

    show_stacks(run)


def kill(
    pattern: Annotated[str, typer.Argument(help="only commands that have these words")] = "",
    run: Annotated[
        Path | None, typer.Option(metavar="DIR", help="only the launch of this run folder")
    ] = None,
    all_nodes: Annotated[
        bool, typer.Option("--all-nodes", help="on each of the job's nodes")
    ] = False,
    hostfile: Annotated[str, typer.Option(metavar="FILE", help="on each of these hosts")] = "",
    signal: Annotated[str, typer.Option(metavar="NAME", help="the signal to send")] = "TERM",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="only list them")] = False,
) -> None:
    """End your processes that ezpz launched. In a job only its own, else those launched here."""
    from ezpz.cluster.job import current_job
    from ezpz.store.launch import Launch
    from ezpz.views import kill

    number = kill.read_signal(signal)
    folder = str(Launch(run).folder.resolve()) if run else ""
    job = "" if run else current_job().id
    selection = kill.Selection(job, folder, pattern, "" if job or run else os.getcwd())
    if not (job or run or pattern):
        raise EzpzError(
            "outside a job, ezpz kill needs to be told which launch",
            "give a word of its command (ezpz kill train.py), or --run FOLDER",
        )
    if all_nodes or hostfile:
        kill.kill_everywhere(selection, number, dry_run, hostfile)
    else:
        show(*kill.kill_here(selection, number, dry_run))


def print_any_character() -> None:
    """Escape those that this locale lacks, which a run's command or error may have."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def register(app: typer.Typer) -> None:
    for command in (runs, report, stacks, kill):
        app.command()(command)
