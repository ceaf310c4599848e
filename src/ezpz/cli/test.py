"""`ezpz test`: launch the smoke test."""

import sys

import typer

from ezpz.examples._test_flags import make_parser


def register(app: typer.Typer) -> None:
    # The smoke test's own parser reads the flags and prints the help.
    settings = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(context_settings=settings, add_help_option=False)(test)


def test(context: typer.Context) -> None:
    """Train a small network on every rank. Fail unless it learns and the ranks agree."""
    from ezpz.launch import run

    parser = make_parser("ezpz test")
    parser.epilog = "Other flags, such as -n 4, go to ezpz launch."
    args, launch_flags = parser.parse_known_args(context.args)
    defaults = vars(parser.parse_args([]))
    flags = [
        f"--{name.replace('_', '-')}={str(value).strip('[]').replace(' ', '')}"
        for name, value in vars(args).items()
        if value != defaults[name]
    ]
    raise typer.Exit(run([*launch_flags, "--", sys.executable, "-m", "ezpz.examples.test", *flags]))
