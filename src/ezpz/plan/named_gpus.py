"""Finding the GPUs that a launch's program is told to use, as by `--device cuda:1`."""

import re
from collections.abc import Iterator, Mapping

from ezpz.common.files import read_text

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin", ".sh")
LONGEST_CONFIG = 1 << 16

_NUMBERS = r"\d{1,3}(?:, ?\d{1,3})*(?![\w.])"
_DEVICE = rf"(?<![\w/])(?:cuda|xpu):({_NUMBERS})"
_ONE = r"(?:(?:(?:cuda|gpu)[-_]?)?device|gpu|cuda)(?:[-_]?(?:ids?|idx|index))?"
_SET = r"""(?<![\w-])(?:-+{key}[ =]|{key}(?: *= *|["']: *|: +))["']?"""
_SETTING = _SET.format(key=_ONE) + rf"\[?({_NUMBERS})"
# `--gpus 2` is a count, so a plural names devices only with a list.
_LIST = _SET.format(key="(?:gpus|devices)") + rf"(?:\[|(?=\d+,))({_NUMBERS})"


def named_gpus(command: list[str], environ: Mapping[str, str]) -> list[int]:
    """Return the numbers that the command names; or else its variables; or else its configs."""
    for found in (
        _in_text(" ".join(command)),
        _in_variables(environ),
        (number for word in command for number in _in_config(word.rpartition("=")[2])),
    ):
        if numbers := sorted(set(found)):
            return numbers
    return []


def _in_text(text: str) -> Iterator[int]:
    for found in re.findall(f"{_DEVICE}|{_SETTING}|{_LIST}", text, re.IGNORECASE | re.ASCII):
        yield from map(int, "".join(found).split(","))


def _in_variables(environ: Mapping[str, str]) -> Iterator[int]:
    """Read whole values only, since a variable may hold a script or a scheduler's request."""
    for name, value in environ.items():
        if re.fullmatch(r"(?:cuda:|xpu:)?[\d,]+", value):
            yield from _in_text(f"{name}={value}")


def _in_config(path: str) -> Iterator[int]:
    if path.endswith(CONFIG_SUFFIXES):
        yield from _in_text(re.sub(r"#.*", "", read_text(path, LONGEST_CONFIG)))
