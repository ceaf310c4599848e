"""`ezpz logs`, `ezpz cancel` and `ezpz rerun`."""

from typing import Annotated

import typer

from ezpz.cli.runs import RunArgument


def logs(
    run: RunArgument = "",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="go on until it ends")] = False,
) -> None:
    """Print a run's output."""
    from ezpz.views.logs import show_logs

    show_logs(run, follow)


def cancel(run: RunArgument = "") -> None:
    """End a run, with the jobs that wait to carry it on."""
    from ezpz.views.cancel import cancel

    cancel(run)


def rerun(
    run: RunArgument = "",
    live: Annotated[
        bool, typer.Option("--live", help="run the files as they will be, not the run's own code")
    ] = False,
) -> None:
    """Submit a run again, with the same flags and code."""
    from ezpz.submit.rerun import rerun

    rerun(run, live)


def register(app: typer.Typer) -> None:
    for command in (logs, cancel, rerun):
        app.command()(command)
