"""`ezpz plot`."""

from pathlib import Path
from typing import Annotated

import typer

from ezpz.common.files import OUTPUTS
from ezpz.errors import EzpzError


def plot(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH...",
            readable=False,
            help="runs, logs, or folders that hold some (default: outputs)",
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            "--metric", "-m", metavar="NAME", help="draw only this name or pattern; repeatable"
        ),
    ] = None,
    warmup: Annotated[
        float, typer.Option(min=0, metavar="N", help="leave out N steps, or this fraction of them")
    ] = 0,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="also save PNG and text plots here"),
    ] = None,
) -> None:
    """Draw the metrics of runs, laid over each other. They may have crashed, or still run."""
    from ezpz.views.plot import plot

    try:
        plot(paths or [Path(OUTPUTS)], metric or [], warmup, out)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise EzpzError(str(error), "check the path and its permissions") from None


def register(app: typer.Typer) -> None:
    app.command()(plot)
