"""The `ezpz` command. Typer is slow to import, so what must be quick goes around it."""

import sys

from ezpz.common import messages
from ezpz.errors import EzpzError


def main(argv: list[str] | None = None) -> None:
    args = sys.argv[1:] if argv is None else argv
    try:
        if args[:1] == ["launch"]:
            from ezpz.launch import run

            sys.exit(run(args[1:]))
        if args[:1] == ["sweep"]:
            from ezpz import sweep

            sys.exit(sweep.run(args[1:]))
        if len(args) == 2 and args[0] == "doctor" and not args[1].startswith("-"):
            from ezpz.doctor import command

            sys.exit(command.run(args[1:]))
        if args[:1] == ["_job"] and args[1:]:  # saved job scripts call this, so it must stay
            from ezpz.submit import until_done

            sys.exit(until_done.main(args[1]))
        from ezpz.cli.app import run_app

        run_app(args)
    except EzpzError as error:
        messages.error(str(error))
        sys.exit(error.status)


def launch_main() -> None:
    main(["launch", *sys.argv[1:]])


def test_main() -> None:
    main(["test", *sys.argv[1:]])


def yeet_env_main() -> None:
    main(["yeet-env", *sys.argv[1:]])
