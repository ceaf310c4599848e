"""`ezpz sweep` in the list of commands and in completion. `main` runs it without Typer."""

from typing import Annotated

import typer

from ezpz.cli.launch import declare_flags
from ezpz.plan.options import FLAGS


def register(app: typer.Typer) -> None:
    def sweep(
        file: Annotated[str, typer.Argument(help="a command on each line")],
        at_once: Annotated[int | None, typer.Option(help="run at most so many at once")] = None,
        **_: object,
    ) -> None:
        """Run a file of commands, as many at once as there are free GPUs."""

    declare_flags(sweep, (flag for flag in FLAGS if flag.field != "help"))
    app.command()(sweep)
