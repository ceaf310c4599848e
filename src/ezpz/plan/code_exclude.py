"""Keeping ezpz's files out of `git status` where they lie among the user's own."""

import contextlib
import os
import re
from pathlib import Path

from ezpz.common.files import read_text

HEADING = "# Files of ezpz's jobs. You may delete these lines."


def exclude_from_git(folder: str, *patterns: str) -> None:
    """Add patterns for files in this folder to the repository's info/exclude, which is untracked.

    It does not run git, which a compute node may lack.
    """
    with contextlib.suppress(OSError, StopIteration):
        here = Path(folder).resolve()
        root = next(each for each in (here, *here.parents) if (each / ".git").exists())
        # In a worktree or a submodule, .git is a file that names the folder.
        git = root / (read_text(root / ".git").removeprefix("gitdir:").strip() or ".git")
        git /= read_text(git / "commondir").strip()
        inside = "".join(f"/{literal(part)}" for part in here.relative_to(root).parts)
        known = read_text(git / "info/exclude").splitlines()
        lines = [HEADING, *(f"{inside}/{pattern}" for pattern in patterns)]
        if (git / "HEAD").exists() and (new := [line for line in lines if line not in known]):
            (git / "info").mkdir(exist_ok=True)
            with open(git / "info/exclude", "ab") as file:
                # The user's last line may lack its end.
                file.write(os.fsencode("\n" * (HEADING in new) + "\n".join([*new, ""])))


def literal(name: str) -> str:
    """Return git's pattern for this name. It has no way to spell a line end."""
    return re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", name))
