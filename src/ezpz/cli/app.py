"""The Typer application: every module named here has `register(app)`."""

import importlib
import importlib.util
from typing import Annotated

import typer

import ezpz

MODULES = ("launch", "submit", "doctor", "test", "machines", "runs", "plot", "stage")


def show_version(wanted: bool) -> None:
    if wanted:
        print(f"ezpz-env {ezpz.__version__}")
        raise typer.Exit


def options(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Print the version.")
    ] = False,
) -> None:
    """Start PyTorch on a Slurm or PBS cluster, and learn why it stopped."""


def run_app(args: list[str]) -> None:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(options)
    for name in MODULES:
        if importlib.util.find_spec(f"ezpz.cli.{name}"):
            importlib.import_module(f"ezpz.cli.{name}").register(app)
    # Click swallows `--`, so commands that care find the words as typed in `context.obj`.
    app(args, obj=args)
