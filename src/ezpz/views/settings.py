"""What differs between runs: their programs, arguments, sizes and History's `config`."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from ezpz.common.python_command import read_python_command
from ezpz.common.text import printable, shortened
from ezpz.store.runs import Run

Settings = dict[str, Any]
PROGRAM, POSITIONAL = "(program)", "(argument {})"
LONGEST_VALUE = 30
_FLAG = re.compile(r"--?[^\W\d][^\s=]*")
_ASSIGNMENT = re.compile(r"(--?|\+*)([^\W\d][\w./@-]*)=(.*)", re.DOTALL)  # `+a.b=1` is Hydra's


def differences(runs: Sequence[Run]) -> list[Settings]:
    """List for each run the settings that another run of its program lacks or has otherwise."""
    commands = [read_command(run.command()) for run in runs]
    programs: dict[str, list[int]] = {}
    for index, (program, _) in enumerate(commands):
        programs.setdefault(program, []).append(index)
    found: list[Settings] = [{PROGRAM: name} if len(programs) > 1 else {} for name, _ in commands]
    for group in programs.values():
        # A run that has not reached its launch or its History says nothing of their settings.
        sources = [
            {index: commands[index][1] for index in group},
            {index: _of_launch(runs[index]) for index in group if runs[index].launches},
            {index: config for index in group if (config := _config(runs[index]))},
        ]
        names = dict.fromkeys(name for each in sources for name in _varying([*each.values()]))
        for index in group:
            arguments, launch, config = (source.get(index, {}) for source in sources)
            own = config | launch | arguments
            # The config has the types, which the command line lacks.
            own |= {k: v for k, v in config.items() if _comparable(v) == _comparable(own[k])}
            found[index] |= {name: own[name] for name in names if name in own}
    return found


def describe(settings: Settings, length: int) -> str:
    """Return `train.py lr=0.1 amp`, with `...` for what exceeds about `length` characters."""
    words: list[str] = []
    for name, value in settings.items():
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        text = shortened(text, LONGEST_VALUE)
        word = text if name.startswith("(") else name if value is True else f"{name}={text}"
        if words and len(" ".join([*words, word])) > length:
            return printable(" ".join([*words, "..."]))
        words.append(word)
    return printable(" ".join(words))


def read_command(command: str) -> tuple[str, Settings]:
    """Return the program, and its arguments by name. A flag owns the words up to the next flag."""
    try:
        words = shlex.split(command) or [""]
    except ValueError:
        words = command.split()
    program, args = os.path.basename(words[0]), words[1:]
    if python := read_python_command(words):
        is_code = python.mode == "-c"
        program = "python -c" if is_code else os.path.normpath(python.target)
        args = [python.target, *python.args] if is_code else python.args
    values: dict[str, list[str]] = {}
    flag, positionals = "", 0
    for word in args:
        if assignment := _ASSIGNMENT.fullmatch(word):
            values.setdefault(_name(assignment[2]), []).append(assignment[3])
            flag = ""
        elif _FLAG.fullmatch(word):
            values.setdefault(flag := _name(word), [])
        elif flag:
            values[flag].append(word)
        else:
            values[POSITIONAL.format(positionals := positionals + 1)] = [word]
    return program, {name: " ".join(each) if each else True for name, each in values.items()}


def _name(flag: str) -> str:
    """Name it as argparse does, so that `--batch-size` and a config's `batch_size` are one."""
    return flag.lstrip("-").replace("-", "_")


def _of_launch(run: Run) -> Settings:
    info = run.launches[-1].info
    return {"ranks": info.ranks, **(info.sweep.variables if info.sweep else {})}


def _config(run: Run) -> Settings:
    configs = (each.info.config for each in run.metrics if each.info.config is not None)
    return {name or "config": value for config in configs for name, value in _flat("", config)}


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(f"{name}.{key}" if name else key, item)
    else:
        yield name, value


def _varying(runs: list[Settings]) -> list[str]:
    values: dict[str, list[str]] = {}
    for settings in runs:
        for name, value in settings.items():
            values.setdefault(name, []).append(_comparable(value))
    return [name for name, each in values.items() if len(each) < len(runs) or len(set(each)) > 1]


def _comparable(value: Any) -> str:
    """Make `1e-3` and `0.001` one value. Whole numbers stay text, as a float would round them."""
    if isinstance(value, str) and not value.isdecimal():
        with contextlib.suppress(ValueError):
            return repr(float(value))
    return str(value)
