"""`ezpz launch` in the list of commands and in completion. `main` runs it without Typer."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import typer

from ezpz.plan.options import FLAGS, Flag

PREFIX = "launch_"


def declare_flags(command: Callable[..., None], flags: Iterable[Flag]) -> None:
    """Add launch flags to `command`'s signature, for Typer's help and completion only.

    plan/options.py parses them. Each parameter's name starts with PREFIX.
    """
    signature = inspect.signature(command)
    named = [p for p in signature.parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
    for flag in flags:
        option = typer.Option(
            None,
            *flag.spellings.split(),
            help=flag.help,
            metavar=flag.value or None,
        )
        kind: Any = list[str] if flag.field == "env" else str if flag.value else bool
        keyword = inspect.Parameter.KEYWORD_ONLY
        named.append(
            inspect.Parameter(PREFIX + flag.field, keyword, default=option, annotation=kind)
        )
    command.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]


def register(app: typer.Typer) -> None:
    def launch(**_: object) -> None:
        """Run a command on every rank, and say why it stopped."""

    declare_flags(launch, (flag for flag in FLAGS if flag.field != "help"))
    app.command()(launch)
