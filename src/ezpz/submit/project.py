"""The files that make up the project's code, and a job's check that they have not changed."""

import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import OUTPUTS
from ezpz.common.text import listing
from ezpz.launch.code import GIT_TIMEOUT, git

CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")
LARGEST_FILE = 1 << 20
MOST_CHECKED, CHECK_TIMEOUT = 2000, 3.0  # every submission pays for this


def find_root() -> Path | None:
    """The top of the git repository that holds the current folder."""
    root = git(".", "rev-parse", "--show-toplevel")
    return Path(root.removesuffix("\n")) if root else None


def list_files(root: Path, timeout: float = GIT_TIMEOUT) -> dict[Path, bool] | None:
    """The files that git does not ignore, less venvs and outputs; and whether each is tracked.

    None if git fails, or is too slow.
    """

    def ask(*flags: str) -> list[Path] | None:
        names = git(str(root), "ls-files", "-z", *flags, timeout=timeout)
        return None if names is None else [root / name for name in names.split("\0") if name]

    untracked = ask("--others", "--exclude-standard", f"--exclude={OUTPUTS}/")
    tracked = ask("--cached", "--recurse-submodules")
    if untracked is None or tracked is None:
        return None
    venvs = {file.parent for file in untracked if file.name == "pyvenv.cfg"}
    venvs |= {file.parent.parent for file in untracked if file.parent.name == "conda-meta"}
    files = {file: False for file in untracked if venvs.isdisjoint(file.parents)}
    return files | dict.fromkeys(tracked, True)


def is_small_file(file: Path) -> bool:
    return os.path.isfile(file) and file.stat().st_size <= LARGEST_FILE


def fingerprints(command: list[str], is_sweep: bool) -> dict[str, str]:
    """A digest of each file of code: the command's own, and the repository's or this folder's."""
    root = find_root()
    named = [Path(word).absolute() for word in command if os.path.isfile(word)]
    nearby = (root and list_files(root, CHECK_TIMEOUT)) or Path.cwd().glob("*.py")
    files = [file for file in dict.fromkeys([*named, *nearby]) if file.suffix in CODE_SUFFIXES]
    files = named + files if is_sweep else files
    return {str(file): _digest(file) for file in files[:MOST_CHECKED] if is_small_file(file)}


def _digest(file: Path) -> str:
    with contextlib.suppress(OSError):
        return hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    return ""


def warn_of_changes(path: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        digests = json.loads(Path(path).read_bytes())
        if changed := [name for name, was in digests.items() if _digest(Path(name)) != was]:
            names = listing([os.path.relpath(name) for name in changed])
            messages.warn(
                f"the code has changed since this job was submitted: {names}. "
                "It runs as it is now; ezpz submit --snapshot runs it as it was"
            )


if __name__ == "__main__":
    warn_of_changes(sys.argv[1])
