"""`ezpz status`."""

from typing import Annotated

import typer

from ezpz.cli.runs import RunArgument, print_any_character


def status(
    run: RunArgument = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="refresh until it ends")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="print every node, as one line for scripts")
    ] = False,
) -> None:
    """Show a run's progress, each node's use, and what slows it."""
    from ezpz.views.watch import show_status

    print_any_character()
    show_status(run, watch, as_json)


def register(app: typer.Typer) -> None:
    app.command()(status)
