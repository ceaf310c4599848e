"""`ezpz doctor`."""

from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    script: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SCRIPT | -- COMMAND...]",
            help="check only its files and imports, as submit does",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="print the findings as JSON")] = False,
    timeout: Annotated[
        int,
        typer.Option(min=10, max=86400, metavar="S", help="end within S seconds"),
    ] = 180,
) -> None:
    """Find what is wrong with this set-up, on every node of the job."""
    from ezpz.doctor import command

    raise typer.Exit(command.run(script, as_json, timeout))
