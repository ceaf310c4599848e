"""A command that starts ranks itself, such as torchrun, and so would run once for each of ours."""

import os
import re
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from ezpz.common.python_command import PYTHON, is_python
from ezpz.common.secrets import show_command
from ezpz.errors import EzpzError
from ezpz.plan.wrappers import MPI_LAUNCHERS, without_uv_run

# These take a script, or -m MODULE. MPI's launchers take a whole command.
RUN_SCRIPTS = ("torchrun", "deepspeed", "accelerate-launch")
MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
_SPANS_NODES = re.compile(
    r"--(nnodes|num[-_]machines|num_nodes)[= ](?!(1|1:1)( |$))|--config[-_]file"
)


class Nested(NamedTuple):
    name: str
    arguments: list[str]


def find(command: list[str]) -> Nested | None:
    program, *rest = without_uv_run(command) or [""]
    program = os.path.basename(program)
    if program in MPI_LAUNCHERS + RUN_SCRIPTS:
        return Nested(program, rest)
    if [program, *rest[:1]] == ["accelerate", "launch"]:
        return Nested("accelerate launch", rest[1:])
    if is_python(program) and "-m" in rest[:2]:
        module, *arguments = rest[rest.index("-m") + 1 :] or [""]
        return Nested(module, arguments) if module in MODULES else None
    return None


def check(command: list[str], ranks: int, nodes: int, env: Mapping[str, str]) -> None:
    """Refuse it, unless there is one copy on each node and the copies may be told to meet."""
    nested = find(command)
    if not nested or ranks == 1 or nested.arguments[:1] in (["--help"], ["--version"]):
        return
    # The script's own --num_nodes or --config-file tells the launcher nothing.
    flags = takewhile(lambda word: not word.endswith(".py"), nested.arguments)
    may_meet = _SPANS_NODES.search(" ".join(flags)) or env.get("PET_NNODES")
    if ranks == nodes and may_meet and nested.name not in MPI_LAUNCHERS:
        return
    raise EzpzError(
        f"each of the {ranks} ranks would start {nested.name}, and so a training run of its own",
        f"ezpz starts the ranks, so leave {nested.name} out: ezpz_launch {program_of(nested)}",
    )


def program_of(nested: Nested) -> str:
    """Guess the command that the launcher would start, without knowing its flags."""
    words = nested.arguments
    for index, word in enumerate(words):
        if inner := find(words[index:]):
            return program_of(inner)
        if re.fullmatch(PYTHON, os.path.basename(word)):
            return show_command(words[index:])
        if word in ("-m", "--module") and nested.name not in MPI_LAUNCHERS:
            return show_command(["python", "-m", *words[index + 1 :]])
        if word.endswith(".py"):
            return show_command(["python", *words[index:]])
    return "PROGRAM [ARGUMENTS]"
