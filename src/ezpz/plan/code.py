"""Which code a launch runs: the commit, whether the tree is dirty, and the installed packages."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

from ezpz.common.files import OUTPUTS
from ezpz.plan.code_snapshot import current_snapshot

GIT_TIMEOUT = 60.0
MOST_ENTRIES = 200  # of an untracked folder


def describe_code(directory: str) -> Iterator[dict[str, Any]]:
    """The content of code.json: what is known at once, then with git's slower answer."""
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
    """Logs and results are untracked too, so of the untracked files only Python's count."""
    status = git(
        directory, "status", "--porcelain", "-z", "--untracked-files=normal", timeout=timeout
    )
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
    """It may be a data set, so only its first entries are read. Outputs and venvs do not count."""
    if os.path.exists(os.path.join(folder, "__init__.py")):
        return True
    pending, left = [folder], MOST_ENTRIES
    while pending and left:
        folder = pending.pop(0)
        signs = (os.path.join(folder, sign) for sign in ("pyvenv.cfg", "conda-meta"))
        if os.path.basename(folder) == OUTPUTS or any(map(os.path.exists, signs)):
            continue
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in itertools.islice(entries, left):
                left -= 1
                if entry.name.endswith(".py"):
                    return True
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    pending.append(entry.path)
    return False


def git(directory: str, *args: str, timeout: float = GIT_TIMEOUT) -> str | None:
    """What git prints, or None if it fails. It takes no lock that the user's git could meet."""
    import subprocess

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
    """Versions by name, from folder names: importlib.metadata would cost more than a launch."""
    packages: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or "."):
                if entry.endswith(".dist-info"):
                    name, _, version = entry.removesuffix(".dist-info").partition("-")
                    packages.setdefault(name.lower(), version)
    return dict(sorted(packages.items()))
