"""Which modules a script imports that a Python lacks. Nothing is imported to find that out."""

import ast
import contextlib
import functools
import os
import re
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path

from ezpz.project import names, startup

MOST_FOLDERS, MOST_SCRIPTS = 2000, 30
MOST_BARE = 50  # a folder without code that has more folders than this holds data
_NO_CODE = re.compile(r"[._].*|venvs?|outputs|tests?|docs?|build|site-packages|third.party")
_TRAINS = re.compile(r"train|fine_?tun|^main|^run")
_LACKING = """
import importlib.util, sys
names = set(sys.argv[1:]) - sys.modules.keys()
print(*[name for name in names if not importlib.util.find_spec(name)])
"""


class Code:
    """The Python files of a project."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: list[Path] = []
        self.optional: set[str] = set()  # what the files read so far import under `try`
        self._imports: dict[Path, list[tuple[int, str]]] = {}
        for number, (parent, folders, files) in enumerate(os.walk(folder)):
            code = [Path(parent, name) for name in sorted(files) if name.endswith(".py")]
            is_data = number > 0 and not code and len(folders) > MOST_BARE
            if is_data or number > MOST_FOLDERS or "pyvenv.cfg" in files or "conda-meta" in folders:
                folders.clear()
            folders[:] = sorted(name for name in folders if not _NO_CODE.fullmatch(name))
            self.files += code
        self.files.sort(key=lambda file: len(file.parts))

    def scripts(self) -> list[Path]:
        """Return the files whose names suggest training, nearest first; else all at the top."""
        named = [file for file in self.files if _TRAINS.search(file.stem)]
        named = named or [file for file in self.files if file.parent.name.startswith("train")]
        named.sort(key=lambda file: (len(file.parts), "train" not in file.stem, len(file.stem)))
        top = [f for f in self.files if f.parent == self.folder and f.name != "setup.py"]
        return (named or top)[:MOST_SCRIPTS]

    def imported(self) -> set[str]:
        """Return the dotted names that the scripts import from outside the project."""
        return set().union(*map(self._outside_imports, self.scripts()))

    def lacking(self, scripts: list[Path], python: str) -> dict[Path, list[str]]:
        """Return, for each script that has any, the top-level modules that `python` cannot find."""
        imported = {
            script: {name.partition(".")[0] for name in self._outside_imports(script)}
            for script in scripts
        }
        command = [python, "-c", _LACKING, *set().union(*imported.values())]
        lacking = set(
            subprocess.run(command, cwd="/", capture_output=True, text=True).stdout.split()
        )
        # A script may put any of the project's folders on its path.
        own = {part for file in self.files for part in (file.stem, file.parent.name)}
        lacking = {name for name in lacking if names.package_of(name) or name not in own}
        return {
            script: sorted(found & lacking) for script, found in imported.items() if found & lacking
        }

    def _outside_imports(self, script: Path) -> set[str]:
        """Return what the script imports as it starts, by itself or through the project's files."""
        roots = [folder for folder in script.parents if folder.is_relative_to(self.folder)]
        # The folder of a script in a package is not on the path when it is run with -m.
        roots.sort(key=lambda folder: (folder / "__init__.py").exists())
        roots += [self.folder / "src", self.folder / "lib"]
        files, seen, outside = [script], {script}, set()
        for file in files:
            for level, module in self._imports_of(file):
                parts = module.split(".")
                places = file.parents[level - 1 : level] if level else roots
                home = next((each for each in places if _holds(each, parts[0])), None)
                if home:
                    files += (new := set(_files_of(home, parts)) - seen)
                    seen |= new
                elif not level:
                    outside |= {module, startup.SUBMODULES.get(module, module)}
        return outside

    def _imports_of(self, file: Path) -> list[tuple[int, str]]:
        if file not in self._imports:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    body = ast.parse(_content(file)).body
                self._imports[file] = list(_imports_in(body))
                self.optional |= {name for level, name in _imports_in(_tried(body)) if not level}
            except (SyntaxError, ValueError, RecursionError):
                self._imports[file] = []
        return self._imports[file]


def _tried(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements of each `try` that forgives a failed import, and nothing else."""
    forgiven = {"ImportError", "ModuleNotFoundError"}
    tries = (node for node in body if isinstance(node, ast.Try))
    return [
        statement
        for node in tries
        if all(getattr(handler.type, "id", "") in forgiven for handler in node.handlers)
        for statement in node.body
    ]


def _imports_in(body: list[ast.stmt]) -> Iterator[tuple[int, str]]:
    """Yield the level and name of each module that these statements may import."""
    for _, level, module, members in startup.imports_in(body):
        dotted = (module, *(f"{module}.{member}".lstrip(".") for member in members))
        yield from ((level, name) for name in dotted if name)


@functools.cache
def _holds(folder: Path, name: str) -> bool:
    """Is there a module of this name? A folder without code, such as wandb/, is none."""
    return os.path.isfile(folder / f"{name}.py") or any(
        next((folder / name).glob(pattern), None) for pattern in ("*.py", "*/__init__.py")
    )


def _files_of(folder: Path, parts: list[str]) -> Iterator[Path]:
    """Yield the files that run when a module is imported: its packages', and its own."""
    for part in parts:
        if part == "*" and b"__all__" in _content(folder / "__init__.py"):
            yield from sorted(folder.glob("*.py"))
        folder /= part
        yield from filter(os.path.isfile, (folder / "__init__.py", Path(f"{folder}.py")))


def _content(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        return file.read_bytes() if file.is_file() else b""
    return b""
