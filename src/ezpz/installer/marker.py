"""`.ezpz-venv`: lines of KEY=VALUE that tell venv.sh whether a venv needs another look.

docs/environments.md describes the keys. Readers skip keys that they do not know.
"""

import os
from pathlib import Path

from ezpz.common.files import write_atomically
from ezpz.errors import EzpzError

NAME = ".ezpz-venv"
FORMAT = "1"


def read(venv: Path) -> dict[str, str]:
    """Each key's last value; nothing where there is no marker."""
    try:
        text = os.fsdecode((venv / NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    found = dict(line.split("=", 1) for line in text.split("\n") if "=" in line)
    if found.get("format", FORMAT) != FORMAT:
        raise EzpzError(
            f"{venv} was set up by a newer ezpz (marker format {found['format']})",
            "source that release's ezpz.sh, or name another folder: ezpz_setup_env /path/to/venv",
        )
    return found


def write(venv: Path, **fields: str | list[str]) -> None:
    lines = [f"format={FORMAT}"]
    for key, values in fields.items():
        for value in [values] if isinstance(values, str) else values:
            lines.append(f"{key}={value}".replace("\n", " "))
    write_atomically(venv / NAME, os.fsencode("\n".join(lines) + "\n"), mode=0o666)
