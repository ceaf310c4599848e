"""`ezpz test`: launch the smoke test."""

import sys
from typing import Any

import typer

from ezpz.cli.help import Command, Rows
from ezpz.examples._test_flags import HELP, make_parser


class SmokeTestCommand(Command):
    def sections(self, ctx: Any) -> dict[str, Rows]:
        return {"Flags": [*HELP.items(), *super().sections(ctx)["Flags"]]}


def register(app: typer.Typer) -> None:
    # Without -h, which Click would find inside launch flags such as -nh.
    settings = {
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "help_option_names": ["--help"],
    }
    epilog = "Other flags, such as -n 4, go to ezpz launch."
    app.command(cls=SmokeTestCommand, context_settings=settings, epilog=epilog)(test)


def test(context: typer.Context) -> None:
    """Train a small network on every rank, and fail unless it learns and the ranks agree."""
    from ezpz.launch import run

    if "-h" in context.args:
        print(context.get_help())
        return
    parser = make_parser("ezpz test")
    args, launch_flags = parser.parse_known_args(context.args)
    defaults = vars(parser.parse_args([]))
    flags = [
        f"--{name.replace('_', '-')}={str(value).strip('[]').replace(' ', '')}"
        for name, value in vars(args).items()
        if value != defaults[name]
    ]
    raise typer.Exit(run([*launch_flags, "--", sys.executable, "-m", "ezpz.examples.test", *flags]))
