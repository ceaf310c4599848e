"""`--snapshot`: copying the project's code. launch/code_snapshot.py runs the copy.

The job still starts in the user's folder, so relative paths lead to the same data and outputs.
"""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlparse

from ezpz.common.text import count, listing
from ezpz.errors import EzpzError
from ezpz.launch.code import is_dirty, read_commit
from ezpz.launch.code_snapshot import ORIGIN, Snapshot, find_python
from ezpz.launch.python_command import SNAPSHOT_MAIN
from ezpz.submit import project
from ezpz.submit.request import Request

SUFFIX = ".code"
MOST_BYTES, MOST_FILES = 100 << 20, 20_000
_NOT_LINKED = (".git", "__pycache__")


class CodeCopy:
    """What a snapshot will hold. Nothing is written before `write`."""

    def __init__(self, stem: str, request: Request) -> None:
        if not (root := project.find_root()):
            raise EzpzError(
                "--snapshot asks git which files are code, and git finds no repository here",
                "run `git init` in the project's folder; nothing needs to be committed",
            )
        if (listed := project.list_files(root)) is None:
            raise EzpzError(
                f"git could not list the files of {root}",
                "see whether `git status` works, and name large folders of data in .gitignore",
            )
        self.root, self.folder = root, Path(stem + SUFFIX).absolute()
        self.files = [file for file in listed if _is_copied(file, listed[file])]
        self._check_size()
        code = [file for file in self.files if _is_code(file, listed[file])]
        sweep_file = Path(request.command[0]).resolve()
        if request.sweep and sweep_file.is_relative_to(root):
            self.files, code = list({*self.files, sweep_file}), [*code, sweep_file]
        self.folders = {
            folder
            for file in [*self.files, Path.cwd() / SNAPSHOT_MAIN]
            for folder in file.parents
            if folder.is_relative_to(root)
        }
        names = [str(file.relative_to(root)) for file in code]
        main = os.path.relpath(SNAPSHOT_MAIN, root)
        state = read_commit(str(root)), is_dirty(str(root))
        self.snapshot = Snapshot(str(self.folder), str(root), *state, names, main)

    def _check_size(self) -> None:
        sizes, files = Counter[str](), Counter[str]()
        for file in self.files:
            top = file.relative_to(self.root).parts[0]
            sizes[top] += file.stat().st_size
            files[top] += 1
        if sizes.total() > MOST_BYTES or files.total() > MOST_FILES:
            largest = (sizes if sizes.total() > MOST_BYTES else files).most_common(3)
            raise EzpzError(
                f"the snapshot would take {sizes.total() >> 20:,} MiB in "
                f"{count(files.total(), 'file')}, and the limits are {MOST_BYTES >> 20} MiB and "
                f"{MOST_FILES:,} files",
                "name what is not code in .gitignore, and `git rm --cached` it if it is tracked; "
                f"most is in {listing([name for name, _ in largest])}",
            )

    def left_out(self, commands: Iterable[list[str]]) -> list[str]:
        """The files of code that the commands name, and that the copy will not have."""
        names: list[str] = []
        for command in commands:
            names += [word.rpartition("=")[2] for word in command]
            if (python := find_python(command)[1]) and python.mode == "-m":
                module = python.target.replace(".", os.sep)
                names += [f"{module}.py", os.path.join(module, "__main__.py")]
        copied = set(self.files)
        return [
            name
            for name in dict.fromkeys(names)
            if name.endswith(project.CODE_SUFFIXES) and os.path.isfile(name)
            if Path(name).resolve() not in copied
        ]

    def copy_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.root)

    def write(self) -> None:
        self.folder.mkdir(mode=0o700)
        for folder in self.folders:
            self.copy_of(folder).mkdir(parents=True, exist_ok=True)
        for file in self.files:
            shutil.copy2(file, self.copy_of(file))
        (self.folder / ORIGIN).write_text(self.snapshot.as_text())
        shutil.copy(Path(__file__).with_name("snapshot_main.py"), self.folder / self.snapshot.main)
        # Links to all else, for code that looks for data or built extensions beside itself.
        for folder in self.folders:
            for entry in folder.iterdir():
                if entry.name not in _NOT_LINKED and not self.copy_of(entry).exists():
                    self.copy_of(entry).symlink_to(entry)

    def redirect(self, request: Request) -> Request:
        """A launch redirects its own command, so its record shows what the user typed."""
        variables, command = dict(request.variables), request.command
        if "PYTHONPATH" in variables:
            given = variables["PYTHONPATH"].split(os.pathsep)
            variables["PYTHONPATH"] = os.pathsep.join([*self._import_path(given), *given])
        if request.sweep:
            command = [self.snapshot.word(command[0])]
        elif request.launch_flags is None:
            command = self.snapshot.redirect(command)
        return request._replace(
            command=command,
            variables=variables,
            snapshot=str(self.folder),
            import_path=tuple(self._import_path([])),
        )

    def _import_path(self, given: list[str]) -> list[str]:
        """The copies of the project's folders from which Python would import."""
        own = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        names = filter(None, [*given, *own, *sys.path[1:], *_editable_folders()])
        folders = dict.fromkeys(Path(os.path.realpath(name)) for name in names)
        return [str(self.copy_of(folder)) for folder in folders if folder in self.folders]


def _is_copied(file: Path, is_tracked: bool) -> bool:
    """Git's own files are left out, so that a data folder with a .gitkeep becomes one link."""
    is_log = file.suffix in (".log", ".out", ".err") and not is_tracked
    return not is_log and not file.name.startswith(".git") and project.is_small_file(file)


def _is_code(file: Path, is_tracked: bool) -> bool:
    """Any other file that a command names may be an output, which must not go to the copy."""
    if file.suffix == ".json":
        return is_tracked or "conf" in file.parent.name + file.name
    if file.suffix:
        return file.suffix in project.CODE_SUFFIXES
    return os.access(file, os.R_OK | os.X_OK) and file.read_bytes().startswith(b"#!")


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
