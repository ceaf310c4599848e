"""Which code a launch runs: the commit, whether the tree is dirty, and the installed packages."""

import contextlib
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ezpz.common.files import OUTPUTS
from ezpz.plan.code_snapshot import current_snapshot

GIT_TIMEOUT = 60.0
MOST_ENTRIES = 200  # of an untracked folder
_OF_TOOLS = (
    *(OUTPUTS, "multirun", "wandb", "mlruns", "lightning_logs"),
    *("node_modules", "__pycache__"),
)
_NO_PROJECT = re.compile(r"pyvenv\.cfg|conda-meta|CACHEDIR\.TAG|.*\.dist-info")


def is_foreign(folder: str, entries: Iterable[os.DirEntry[str]] = ()) -> bool:
    """Tell whether a folder is a tool's output, a cache or an environment, and no user's code."""
    names = (entry.name for entry in entries)
    return os.path.basename(folder) in _OF_TOOLS or any(map(_NO_PROJECT.fullmatch, names))


def describe_code(directory: str) -> Iterator[dict[str, Any]]:
    """Yield the content of code.json: what is known at once, then with git's slower answer."""
    packages = installed_packages()
    if copy := current_snapshot():
        state = {"commit": copy.commit, "dirty": copy.dirty}
        yield {**state, "snapshot": copy.folder, "packages": packages}
        return
    commit = read_commit(directory)
    yield {"commit": commit, "dirty": None, "packages": packages}
    if commit:
        yield {"commit": commit, "dirty": is_dirty(directory), "packages": packages}


def read_commit(directory: str, timeout: float = GIT_TIMEOUT) -> str | None:
    return (git(directory, "rev-parse", "--verify", "HEAD", timeout=timeout) or "").strip() or None


def is_dirty(directory: str, timeout: float = GIT_TIMEOUT) -> bool | None:
    """Tell whether the tree has changes. Of untracked files only Python's count, unlike logs."""
    status = git(directory, "status", "--porcelain", "-z", "-unormal", timeout=timeout)
    if status is None:
        return None
    entries = list(filter(None, status.split("\0")))
    if any(not entry.startswith("??") or entry.endswith(".py") for entry in entries):
        return True
    # Git names an untracked folder without its files.
    root = os.path.join(directory, (git(directory, "rev-parse", "--show-cdup") or "").strip())
    folders = [os.path.join(root, entry[3:-1]) for entry in entries if entry.endswith("/")]
    return any(map(_holds_python, folders))


def _holds_python(folder: str) -> bool:
    """Look for a Python file among a folder's first entries only, since it may be a data set."""
    if os.path.exists(os.path.join(folder, "__init__.py")):
        return True
    pending, left = [folder], MOST_ENTRIES
    while pending and left:
        with contextlib.suppress(OSError), os.scandir(folder := pending.pop(0)) as scan:
            entries = list(itertools.islice(scan, left))
            if is_foreign(folder, entries):
                continue
            if any(entry.name.endswith(".py") for entry in entries):
                return True
            left -= len(entries)
            visible = (entry for entry in entries if not entry.name.startswith("."))
            pending += (entry.path for entry in visible if entry.is_dir(follow_symlinks=False))
    return False


def git(directory: str, *args: str, timeout: float = GIT_TIMEOUT) -> str | None:
    """Return what git prints, or None if it fails. It takes no lock that the user's could meet."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", directory, *args],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            check=True,
        )
        return os.fsdecode(done.stdout)
    return None


def installed_packages() -> dict[str, str]:
    """Read the versions from folder names, as importlib.metadata would cost more than a launch."""
    packages: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or "."):
                if entry.endswith(".dist-info"):
                    name, _, version = entry.removesuffix(".dist-info").partition("-")
                    packages.setdefault(name.lower(), version)
    return dict(sorted(packages.items()))
