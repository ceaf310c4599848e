"""How far each launch of an `--until-done` run has come, for the next job to compare."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from ezpz.errors import EzpzError
from ezpz.store import records


class Reach(NamedTuple):
    """The first start's beginning, and the furthest of any. A place is an epoch and a step."""

    metric: str  # empty for the steps alone
    first: list[float]
    second: list[float]
    last: list[float]
    first_value: float
    last_value: float


class StartRecord(NamedTuple):
    job: str
    reach: Reach | None = None
    is_repeat: bool = False  # in that job it began again, and has got no further
    folders: tuple[str, ...] = ()  # the run folders of all its starts


def record_path(stem: str, launch: str) -> str:
    return f"{stem}.starts/{launch}"


def only_repeated(stem: str, job: str) -> bool:
    """Tell whether a launch of this job began again from its first step, and got no further."""
    with contextlib.suppress(OSError, EzpzError):
        found = (records.read(path, StartRecord) for path in Path(record_path(stem, "")).iterdir())
        return any(each.is_repeat for each in found if each and each.job == job)
    return False
