"""The Typer application: every module named here has `register(app)`."""

import importlib
from typing import Annotated

import typer

import ezpz

MODULES = (
    "launch",
    "sweep",
    "submit",
    "doctor",
    "test",
    "machines",
    "runs",
    "status",
    "jobs",
    "plot",
    "stage",
)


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
        name="ezpz",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Rich's tables leave a third of the line for the text
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(options)
    for name in MODULES:
        importlib.import_module(f"ezpz.cli.{name}").register(app)
    app(args)
