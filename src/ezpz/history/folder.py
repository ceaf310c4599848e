"""A run's folder is its own: nothing of an earlier run is ever written over."""

import contextlib
import itertools
import re
from pathlib import Path

INFO, REPORT = "run_info.json", "report.md"


def file_name(text: str) -> str:
    """A name from any text, which stays in its folder and is not hidden or an option."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._-")[:60] or "_"


def claim(wanted: Path, label: str, taken_by: tuple[str, ...], sibling: bool = False) -> Path:
    """`wanted`, or a numbered folder in it or beside it if a run or a user has files there."""
    for number in itertools.count(1):
        if number == 1:
            folder = wanted
        elif sibling:
            folder = wanted.with_name(f"{wanted.name}-{number}")
        else:
            folder = wanted / f"{file_name(label)}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        if not any((folder / name).exists() for name in taken_by):
            with contextlib.suppress(FileExistsError), open(folder / INFO, "x"):
                return folder
    raise AssertionError
