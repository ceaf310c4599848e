"""`ezpz test`: launch the smoke test."""

import sys

import typer


def register(app: typer.Typer) -> None:
    unparsed = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(context_settings=unparsed, add_help_option=False)(test)


def test(context: typer.Context) -> None:
    """Train a small network on every rank, and fail unless it learns and the ranks agree."""
    from ezpz.examples._test_flags import make_parser
    from ezpz.launch import run

    parser = make_parser("ezpz test", "Other flags, such as -n 4, go to `ezpz launch`.")
    args, launch_flags = parser.parse_known_args(context.args)
    args.layer_sizes = ",".join(map(str, args.layer_sizes))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in vars(args).items()]
    raise typer.Exit(run([*launch_flags, "--", sys.executable, "-m", "ezpz.examples.test", *flags]))
