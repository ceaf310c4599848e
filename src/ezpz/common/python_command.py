"""Telling Python and shells by name, and reading `python [FLAGS] SCRIPT | -m MODULE | -c CODE`."""

import os
import re
from typing import NamedTuple

PYTHON = r"python[\d.]*t?"  # the usual names, for a word that need not be a program's
SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
# The interpreter flags that mean the same to a forked rank as to a fresh one.
PLAIN_FLAGS = ("-u", "-O", "-OO", "-B", "-s", "-b", "-bb", "-q")
VALUE_FLAGS = ("-W", "-X")


class PythonCommand(NamedTuple):
    interpreter: list[str]  # with its flags
    mode: str  # script, -m or -c
    target: str
    args: list[str]


def is_python(program: str) -> bool:
    """Tell whether a program is Python. Its name may have a suffix, as in python3-dbg."""
    return bool(re.match(PYTHON, os.path.basename(program)))


def read_python_command(command: list[str]) -> PythonCommand | None:
    """Return its parts, or None if it is not of that form."""
    index = 1
    while index < len(command) and is_python(command[0]):
        word = command[index]
        flag, value = word[:2], word[2:]
        if not word.startswith("-"):
            return PythonCommand(command[:index], "script", word, command[index + 1 :])
        if flag in ("-m", "-c"):
            rest = ([value] if value else []) + command[index + 1 :]
            return PythonCommand(command[:index], flag, rest[0], rest[1:]) if rest else None
        if word not in PLAIN_FLAGS and flag not in VALUE_FLAGS:
            return None
        index += 2 if word in VALUE_FLAGS else 1
    return None
