"""`--snapshot`: a copy of the project's code, and a request that runs the copy.

The job still starts in the user's folder, so relative paths lead to the same data and outputs.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.launch.code import ORIGIN, is_dirty, read_commit
from ezpz.launch.python_command import read_python_command
from ezpz.submit import project
from ezpz.submit.request import Request

SUFFIX = ".code"
LARGEST_SNAPSHOT = 100 << 20
# `python -m` looks in the current folder first, and a script in its own. So a script does the -m.
MODULE_RUNNER = ".ezpz-m.py"
_RUN_MODULE = """import runpy, sys

if __name__ == "__main__":
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""
_NOT_LINKED = (".git", "__pycache__")


class Snapshot:
    def __init__(self, stem: str) -> None:
        if not (root := project.find_root()):
            raise EzpzError(
                "--snapshot asks git which files are code, and git finds no repository here",
                "run `git init` in the project's folder; nothing needs to be committed",
            )
        self.root, self.folder = root, Path(stem + SUFFIX).absolute()
        self.files = {
            file: is_tracked
            for file, is_tracked in project.list_files(root).items()
            if project.is_small_file(file) and (is_tracked or not _is_result(file))
        }
        self.folders = {
            folder
            for file in [*self.files, Path.cwd() / MODULE_RUNNER]
            for folder in file.parents
            if folder.is_relative_to(root)
        }
        self._check_size()

    def _check_size(self) -> None:
        sizes: dict[str, int] = {}
        for file in self.files:
            top = file.relative_to(self.root).parts[0]
            sizes[top] = sizes.get(top, 0) + file.stat().st_size
        if (total := sum(sizes.values())) > LARGEST_SNAPSHOT:
            largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
            raise EzpzError(
                f"the snapshot would take {total >> 20:,} MiB, "
                f"and the limit is {LARGEST_SNAPSHOT >> 20} MiB",
                f"name what is not code in .gitignore; the largest are {listing(largest)}",
            )

    def copy_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.root)

    def write(self) -> None:
        self.folder.mkdir(mode=0o700)
        for folder in self.folders:
            self.copy_of(folder).mkdir(parents=True, exist_ok=True)
        for file in self.files:
            shutil.copy2(file, self.copy_of(file))
        # Links to all else, for code that looks for data or built extensions beside itself.
        for folder in self.folders:
            for entry in folder.iterdir():
                if entry.name not in _NOT_LINKED and not self.copy_of(entry).exists():
                    self.copy_of(entry).symlink_to(entry)
        self.copy_of(Path.cwd() / MODULE_RUNNER).write_text(_RUN_MODULE)
        origin = {"commit": read_commit(str(self.root)), "dirty": is_dirty(str(self.root))}
        (self.folder / ORIGIN).write_text(json.dumps(origin))

    def redirect(self, request: Request) -> Request:
        variables = dict(request.variables)
        if "PYTHONPATH" in variables:
            given = variables["PYTHONPATH"].split(os.pathsep)
            variables["PYTHONPATH"] = os.pathsep.join([*self._import_path(given), *given])
        return request._replace(
            command=request.command if request.sweep else self.redirect_command(request.command),
            variables=variables,
            snapshot=str(self.folder),
            import_path=tuple(self._import_path([])),
        )

    def redirect_command(self, command: list[str]) -> list[str]:
        is_python = os.path.basename(command[0]).startswith("python")
        python = read_python_command(command) if is_python else None
        if python and python.mode == "-m":
            runner = str(self.copy_of(Path.cwd() / MODULE_RUNNER))
            return [*python.interpreter, runner, python.target, *map(self._word, python.args)]
        program = self._word(command[0], is_program=True) if os.sep in command[0] else command[0]
        return [program, *map(self._word, command[1:])]

    def _word(self, word: str, is_program: bool = False) -> str:
        """The word, or its part after `=`, as the copy's path if it names code or settings."""
        name, equals, value = word.rpartition("=")
        file = Path(os.path.realpath(value)) if os.path.isfile(value) else None
        if file is None or file not in self.files:
            return word
        is_settings = file.suffix == ".json" and self.files[file]
        is_code = is_program or is_settings or file.suffix in project.CODE_SUFFIXES
        return f"{name}{equals}{self.copy_of(file)}" if is_code else word

    def _import_path(self, given: list[str]) -> list[str]:
        """The copies of the project's folders from which Python would import."""
        own = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        names = filter(None, [*given, *own, *sys.path[1:], *_editable_folders()])
        folders = dict.fromkeys(Path(os.path.realpath(name)) for name in names)
        return [str(self.copy_of(folder)) for folder in folders if folder in self.folders]


def _is_result(file: Path) -> bool:
    return file.suffix in (".log", ".out", ".err")


def _editable_folders() -> list[str]:
    """Where editable installs keep their packages. Some add an import hook and not a path."""
    from importlib.metadata import distributions

    folders = []
    for package in distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            folder = unquote(urlparse(origin["url"]).path)
            source = os.path.join(folder, "src")
            is_src_layout = os.path.isdir(source) and not os.path.exists(f"{source}/__init__.py")
            folders.append(source if is_src_layout else folder)
    return folders
