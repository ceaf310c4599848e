"""What differs between runs: their programs, arguments, variables, sizes and History's `config`."""

import contextlib
import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ezpz.common.python_command import is_python, read_python_command
from ezpz.common.text import printable, shortened
from ezpz.plan import nested
from ezpz.store.run_folder import DIGEST
from ezpz.store.runs import Run

Settings = dict[str, Any]
PROGRAM, POSITIONAL = "(program)", "(argument {})"
LONGEST_VALUE, CONTEXT = 30, 8
_FLAG = re.compile(r"--?[^\W\d][^\s=]*")
_ASSIGNMENT = re.compile(r"(--?|\+*)([^\W\d][\w./@-]*)=(.*)", re.DOTALL)  # `+a.b=1` is Hydra's


def differences(runs: Sequence[Run]) -> list[Settings]:
    """List for each run the settings that another run of its program lacks or has otherwise."""
    commands = [read_command(run.command()) for run in runs]
    programs, secrets = dict[str, list[int]](), dict[str, list[str]]()
    for index, (program, _) in enumerate(commands):
        programs.setdefault(program, []).append(index)
    found: list[Settings] = [{PROGRAM: name} if len(programs) > 1 else {} for name, _ in commands]
    for group in programs.values():
        # A run that has not reached its launch or its History says nothing of their settings.
        sources = [
            {index: commands[index][1] for index in group},
            {at: {"ranks": runs[at].launches[-1].info.ranks} for at in group if runs[at].launches},
            {index: _variables(runs[index], secrets) for index in group},
            {index: config for index in group if (config := _config(runs[index]))},
        ]
        varying = [_varying([*each.values()]) for each in sources]
        names = dict.fromkeys(name for each in varying for name in each)
        for index in group:
            arguments, launch, variables, config = (source.get(index, {}) for source in sources)
            own = config | launch | variables | arguments
            for source, differing in zip(sources[::-1], varying[::-1], strict=True):
                own |= {k: source[index][k] for k in differing if k in source.get(index, ())}
            # The config has the types, which the command line lacks.
            own |= {k: v for k, v in config.items() if _comparable(v) == _comparable(own[k])}
            found[index] |= {name: own[name] for name in names if name in own}
    return found


def labels(runs: Sequence[Settings], length: int) -> list[str]:
    """Return `train.py lr=0.1 amp` for each. Beyond about `length`, what most runs share is cut."""
    every = [
        [_word(name, value, shortened(_text(value), LONGEST_VALUE)) for name, value in each.items()]
        for each in runs
    ]
    uses, found = Counter(word for words in every for word in words), []
    for words in every:
        kept: list[str] = []
        # A folder may be named after the setting, and then says less.
        for word in sorted(words, key=lambda word: (uses[word], "/" in word or "dir" in word)):
            kept += [word] if not kept or len(" ".join([*kept, word])) <= length else []
        shown = [*(word for word in words if word in kept), *["..."] * (len(kept) < len(words))]
        found.append(printable(" ".join(shown)))
    return found


def describe_all(runs: Sequence[Settings]) -> list[str]:
    """Return all of each run's settings. A long value is cut only if it stays distinct."""
    names = {name for each in runs for name in each}
    short = {name: _shorten({_text(it[name]) for it in runs if name in it}) for name in names}
    return [
        printable(" ".join(_word(k, v, short[k][_text(v)]) for k, v in each.items()))
        for each in runs
    ]


def _shorten(texts: set[str]) -> dict[str, str]:
    """Cut out the middles, or else the start that all share; failing that, nothing."""
    shared = len(os.path.commonprefix([*texts]))  # noqa: RUF071
    for start in (0, max(shared - CONTEXT, 0)):
        cut = {it: shortened("..." * bool(start) + it[start:], LONGEST_VALUE) for it in texts}
        if len(set(cut.values())) == len(texts):
            return cut
    return {text: text for text in texts}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _word(name: str, value: Any, text: str) -> str:
    return text if name.startswith("(") else name if value is True else f"{name}={text}"


def read_command(command: str) -> tuple[str, Settings]:
    """Return the program, and its arguments by name. Behind torchrun, the script is the program."""
    words, launcher = _words(command), {}
    # A command that runs no script has no program to be found.
    if (inner := nested.find(words)) and is_python((own := _words(nested.program_of(inner)))[0]):
        before = words[: len(words) - len(own) + 1]
        launcher = {_of_launcher(name): value for name, value in _arguments(before).items()}
        words = own
    program, args = os.path.normpath(words[0]) if words[0] else "", words[1:]
    if python := read_python_command(words):
        is_code = python.mode == "-c"
        program = "python -c" if is_code else os.path.normpath(python.target)
        args = [python.target, *python.args] if is_code else python.args
    return program, _arguments(args) | launcher


def _of_launcher(name: str) -> str:
    return f"(launcher's {name[1:]}" if name.startswith("(") else f"launcher.{name}"


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command) or [""]
    except ValueError:
        return command.split()


def _arguments(args: list[str]) -> Settings:
    """Return the arguments by name. A flag owns the words up to the next flag."""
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
    return {name: " ".join(each) if each else True for name, each in values.items()}


def _name(flag: str) -> str:
    """Name it as argparse does, so that `--batch-size` and a config's `batch_size` are one."""
    return flag.lstrip("-").replace("-", "_")


def _variables(run: Run, secrets: dict[str, list[str]]) -> Settings:
    """Return those of -x and of a sweep's line. A name's secrets are numbered, as in `***2`."""
    given = run.submitted.record.given if run.submitted else None
    if run.launches:
        trial = run.trial()
        given = (trial.variables if trial else {}) | (run.launches[-1].info.variables or {})
    variables = {}
    for name, text in (given or {}).items():
        variables[name], is_secret, digest = text.partition(DIGEST)
        if is_secret:
            known = secrets.setdefault(name, [])
            known += [digest] * (digest not in known)
            variables[name] += str(known.index(digest) + 1)
    return variables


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
