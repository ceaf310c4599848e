"""The venv's marker and the record of its last sync: lines of KEY=VALUE, which the shell reads.

docs/environments.md and docs/projects.md describe the keys. Readers skip those they do not know.
"""

import os
from pathlib import Path

from ezpz.common.files import write_atomically
from ezpz.errors import EzpzError

NAME = ".ezpz-venv"
SYNC = ".ezpz-sync/state"
FORMAT = "1"


def read(venv: Path, name: str = NAME) -> dict[str, str]:
    """Return each key's last value; nothing if the file is not there."""
    try:
        text = os.fsdecode((venv / name).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    found = dict(line.split("=", 1) for line in text.split("\n") if "=" in line)
    if found.get("format", FORMAT) != FORMAT:
        raise EzpzError(
            f"{venv} was set up by a newer ezpz ({name} has format {found['format']})",
            "source that release's ezpz.sh, or name another folder: ezpz_setup_env /path/to/venv",
        )
    return found


def has_projects_torch(venv: Path) -> bool:
    return read(venv, SYNC).get("torch") == "project"


def write(venv: Path, name: str = NAME, /, **fields: str | list[str]) -> None:
    lines = [f"format={FORMAT}"]
    for key, values in fields.items():
        for value in [values] if isinstance(values, str) else values:
            lines.append(f"{key}={value}".replace("\n", " "))
    write_atomically(venv / name, os.fsencode("\n".join(lines) + "\n"), mode=0o666)
