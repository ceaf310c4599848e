"""Telling an installer what the base already has.

uv sees only a venv's own packages, and would fetch a second torch and numpy. pip sees the base's,
but replaces a site's `torch 2.5.0a0` for a package that wants `torch>=2.5`. So, for the length of
one install, each of the base's packages has a stand-in: its metadata, with no files.
"""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ezpz.installer.interpreter import Python

TAG_FILE = "ezpz-stand-in"
VERSION = re.compile(
    r"(?P<release>\d+(?:\.\d+)*)(?:[.-]?(?:a|b|rc|post|dev)\d*)*(?P<local>\+[a-z\d]+(?:\.[a-z\d]+)*)?"
)
UNKNOWN_TORCH = "2.5+unknown"


def torch_version(env: Python, constraints: list[str]) -> str:
    """Return the base's torch as a final release, unless a constraint names the pre-release."""
    version = env.torch_version
    found = VERSION.fullmatch(version)
    if not found:
        return UNKNOWN_TORCH
    files = [Path(name).expanduser() for name in constraints]
    pin = f"torch=={version.partition('+')[0]}"
    if any(pin in file.read_text(errors="replace") for file in files if file.is_file()):
        return version
    return found["release"] + (found["local"] or "")


def remove(folder: Path) -> None:
    for info in folder.glob("*.dist-info"):
        if (info / TAG_FILE).exists() or not any(info.iterdir()):
            shutil.rmtree(info)


@contextlib.contextmanager
def placed(folder: Path, env: Python, torch: str) -> Iterator[None]:
    inherited = {
        name: dist
        for name, dist in env.visible.items()
        if name not in env.own
        and name not in ("torch", "pip", "ezpz-env")
        and VERSION.fullmatch(dist.version)
    }
    try:
        for name, dist in inherited.items():
            # Extras stay, for `package[extra]`. The rest is the site's affair, consistent or not.
            lines = [f"Provides-Extra: {e}" for e in dist.metadata.get_all("Provides-Extra") or []]
            lines += [f"Requires-Dist: {r}" for r in dist.requires or [] if "extra ==" in r]
            _write(folder, name, dist.version, lines, dist.read_text("entry_points.txt") or "")
        if torch and "torch" not in env.own:
            _write(folder, "torch", torch, [], "")
        yield
    finally:
        remove(folder)


def _write(folder: Path, name: str, version: str, lines: list[str], entry_points: str) -> None:
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(exist_ok=True)
    head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        TAG_FILE: "",
        "METADATA": "\n".join([*head, *lines, ""]),
        "entry_points.txt": entry_points,  # for a job that is running from this venv meanwhile
    }
    files["RECORD"] = "".join(f"{info.name}/{file},,\n" for file in [*files, "RECORD"])
    for file, text in files.items():
        (info / file).write_text(text, encoding="utf-8")
