"""`ezpz report`, `ezpz stacks` and `ezpz kill`."""

from pathlib import Path
from typing import Annotated

import typer

from ezpz.errors import EzpzError

RunArgument = Annotated[
    Path | None, typer.Argument(help="A run folder; by default the latest launched from here.")
]


def report(run: RunArgument = None) -> None:
    """Show what a launch ran, where, and how it ended."""
    from ezpz.launch import runs

    print("\n".join(runs.report(runs.find_run(run))))


def stacks(run: RunArgument = None) -> None:
    """Show where every rank of a running launch is, without disturbing it."""
    from ezpz.launch import runs

    found = runs.find_run(run, running=True)
    print(f"{found.folder}: {found.about['command']}", flush=True)
    print(runs.request_stacks(found))


def kill(
    pattern: Annotated[str, typer.Argument(help="Only commands that contain this text.")] = "",
    run: Annotated[Path | None, typer.Option(help="Only the launch of this run folder.")] = None,
    all_nodes: Annotated[
        bool, typer.Option("--all-nodes", help="On each of the job's nodes.")
    ] = False,
    hostfile: Annotated[str, typer.Option(help="On each of these hosts.")] = "",
    signal: Annotated[str, typer.Option(help="The signal to send.")] = "TERM",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them only.")] = False,
) -> None:
    """End your processes that ezpz launched; inside a job, only that job's."""
    from ezpz.cluster.job import current_job
    from ezpz.launch import kill, runs

    number = kill.read_signal(signal)
    folder = str(runs.open_run(run).folder.resolve()) if run else ""
    selection = kill.Selection("" if run else current_job().id, folder, pattern)
    if not any(selection):
        raise EzpzError(
            "outside a job, ezpz kill needs to be told which launch",
            "give a part of its command (ezpz kill train.py), or --run FOLDER",
        )
    if all_nodes or hostfile:
        raise typer.Exit(kill.kill_everywhere(selection, number, dry_run, hostfile))
    kill.kill_here(selection, number, dry_run)


def register(app: typer.Typer) -> None:
    for command in (report, stacks, kill):
        app.command()(command)
