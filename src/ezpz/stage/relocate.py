"""Making a copied environment refer to itself, and no longer to the original."""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Iterator

INTERPRETER = ".ezpz-python"
BYTECODE = "__pycache__"
# The marker is last, since it must be newer than the folders that it watches.
FILES_WITH_PATHS = (
    "pyvenv.cfg",
    "bin/*",
    "lib*/*/site-packages/*.pth",
    "lib*/*/site-packages/*.egg-link",
    "lib*/*/site-packages/__editable__*.py",
    ".ezpz-venv",
)
LARGEST_SCRIPT = 1 << 20


def python_home(venv: str) -> str:
    """Return the prefix of the Python that a venv was made from; empty for any other folder."""
    found = re.search(r"^home *= *(.*)/bin\s*$", _read(f"{venv}/pyvenv.cfg"), re.MULTILINE)
    return found[1] if found else ""


def relocate(tree: str, target: str, origins: dict[str, str]) -> None:
    """Prepare `tree` for being renamed to `target`."""
    origins = dict.fromkeys(_activated_paths(tree), "") | origins
    moves = {
        old.replace("'", apostrophe): target + inside
        for old, inside in origins.items()
        for apostrophe in ("'", "'\"'\"'", "'\\''")
    }
    if not moves:
        return
    longest_first = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./-])(?:{longest_first})(?![\w.-])")

    def move(text: str) -> str:
        return pattern.sub(lambda found: moves[found[0]], text)

    for path in walk_files(tree):
        if os.path.islink(path) and pattern.match(link := os.readlink(path)):
            os.remove(path)
            os.symlink(move(link), path)
    if not os.path.lexists(f"{tree}/bin/python"):  # a folder of data stays as it is
        return
    for wildcard in FILES_WITH_PATHS:
        for path in glob.glob(f"{glob.escape(tree)}/{wildcard}"):
            # A link may lead out of the copy, and a tarball's link anywhere.
            inside = os.path.realpath(path).startswith(os.path.realpath(tree) + "/")
            if inside and "\0" not in (text := _read(path)) and pattern.search(text):
                _rewrite(path, move(text))


def walk_files(tree: str) -> Iterator[str]:
    """Yield every file in a tree except bytecode, which any import may add."""
    with os.scandir(tree) as listing:
        children = list(listing)
    for child in children:
        if not child.is_dir(follow_symlinks=False):
            yield child.path
        elif child.name != BYTECODE:
            yield from walk_files(child.path)


def _activated_paths(venv: str) -> Iterator[str]:
    """Yield where the venv was made, by its activate script. A tarball has no other record."""
    for value in re.findall(r"VIRTUAL_ENV=(['\"]?/.+)", _read(f"{venv}/bin/activate")):
        with contextlib.suppress(ValueError):
            yield shlex.split(value)[0]


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size <= LARGEST_SCRIPT:
            return os.fsdecode(file.read())
    return ""


def _rewrite(path: str, text: str) -> None:
    mode = os.stat(path).st_mode
    os.chmod(path, mode | 0o200)
    with open(path, "wb") as file:
        file.write(os.fsencode(text))
    os.chmod(path, mode)
