"""A command that starts ranks itself, such as torchrun, and so would run once for each of ours."""

import os
import re
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from ezpz.common.python_command import is_python
from ezpz.common.secrets import show_command
from ezpz.errors import EzpzError

# These are followed by a whole command. The others take a script, or -m MODULE.
RUN_COMMANDS = ("srun", "mpiexec", "mpirun")
RUN_SCRIPTS = ("torchrun", "deepspeed", "accelerate-launch")
MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
_PYTHON = re.compile(r"python[\d.]*t?")
# The common flags of `uv run` that take a value, which might be taken for the command.
_UV_VALUE_FLAG = re.compile(
    r"-[pw]|--(python|with(-\w+)?|extra|(no-|only-)?group|package|project|directory|env-file)"
)
_SPANS_NODES = re.compile(
    r"--(nnodes|num[-_]machines|num_nodes)[= ](?!(1|1:1)( |$))|--config[-_]file"
)


class Nested(NamedTuple):
    name: str
    arguments: list[str]


def find(command: list[str]) -> Nested | None:
    if [os.path.basename(command[0]), *command[1:2]] == ["uv", "run"]:
        rest = command[2:]
        while rest and rest[0].startswith("-") and rest[0] not in ("-m", "--module"):
            rest = rest[2 if _UV_VALUE_FLAG.fullmatch(rest[0]) else 1 :]
        if rest[:1] in (["-m"], ["--module"]):
            rest = ["python", "-m", *rest[1:]]
        return find(rest) if rest else None
    program, *rest = command
    program = os.path.basename(program)
    if program in RUN_COMMANDS + RUN_SCRIPTS:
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
    if ranks == nodes and may_meet and nested.name not in RUN_COMMANDS:
        return
    raise EzpzError(
        f"each of the {ranks} ranks would start {nested.name}, and so a training run of its own",
        f"ezpz starts the ranks, so leave {nested.name} out: ezpz_launch {program_of(nested)}",
    )


def program_of(nested: Nested) -> str:
    """The command that the launcher would start. Which of its flags take a value is not known."""
    words = nested.arguments
    for index, word in enumerate(words):
        if inner := find(words[index:]):
            return program_of(inner)
        if _PYTHON.fullmatch(os.path.basename(word)):
            return show_command(words[index:])
        if word in ("-m", "--module") and nested.name not in RUN_COMMANDS:
            return show_command(["python", "-m", *words[index + 1 :]])
        if word.endswith(".py"):
            return show_command(["python", *words[index:]])
    return "PROGRAM [ARGUMENTS]"
