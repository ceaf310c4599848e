"""`ezpz plot`."""

from pathlib import Path
from typing import Annotated

import typer

from ezpz.errors import EzpzError


def plot(
    paths: Annotated[
        list[Path],
        typer.Argument(help="A History's log, or a folder with logs under it."),
    ],
    metric: Annotated[
        list[str] | None,
        typer.Option("--metric", "-m", help="Draw only this name or pattern. Repeatable."),
    ] = None,
    warmup: Annotated[
        float, typer.Option(min=0, help="Leave out this many steps, or this fraction of them.")
    ] = 0,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Also save PNG and text plots here.")
    ] = None,
) -> None:
    """Draw the metrics of finished, crashed or running jobs, laid over each other."""
    from ezpz.history import runs

    try:
        runs.plot(paths, metric or [], warmup, out)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise EzpzError(str(error), "check the path and its permissions") from None


def register(app: typer.Typer) -> None:
    app.command()(plot)
