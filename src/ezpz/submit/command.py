"""Checks of a command that can be made before it waits in the queue."""

import os
import re

from ezpz.common.files import read_text
from ezpz.common.python_command import SHELLS
from ezpz.errors import EzpzError
from ezpz.plan.code_snapshot import is_shell_script

_LAUNCHES = r"ezpz(-env)?[ _-](launch|sweep|test|doctor)\b"
_JOB_SCRIPT = re.compile(rf"^#(SBATCH|PBS) |^[^#\n]*\b{_LAUNCHES}", re.MULTILINE)


def refuse_second_launch(command: list[str]) -> None:
    program = os.path.basename(command[0])
    if re.match(_LAUNCHES, " ".join([program, *command[1:2]])):
        raise EzpzError(
            "the command starts ranks, and ezpz submit would run it on every rank",
            "submit the program itself (ezpz submit -- python train.py), or add --no-launch",
        )
    script = command[1] if program in SHELLS and command[1:] else command[0]
    if _JOB_SCRIPT.search(_shell_text(script)):
        raise EzpzError(
            f"{script} is a job script, and ezpz submit would run it on every rank",
            "give it to sbatch or qsub; or add --no-launch, which ignores its directives",
        )


def is_shell(command: list[str]) -> bool:
    return os.path.basename(command[0]) in SHELLS or bool(_shell_text(command[0]))


def _shell_text(path: str) -> str:
    """Return the start of a shell script; empty for any other file."""
    return read_text(path, 1 << 16) if is_shell_script(path) else ""
