"""Gives a job's Python each file of code as it was submitted, under the file's own path.

The job runs in the project, so `__file__`, `sys.path` and every write are as without ezpz. Only a
read of a file that has changed goes to the snapshot. This runs in the user's Python, 3.8 or later,
and as it starts it imports only what every Python has loaded.
"""

from __future__ import annotations

import _frozen_importlib_external as importer
import builtins
import io
import os
import sys
from os import listdir, stat
from os.path import abspath, basename, dirname, realpath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Call = tuple[tuple[Any, ...], dict[str, Any]]

# In the snapshot: a folder with this file, and the index. Its fields end in NULs: SHELL or nothing,
# then each file's path, its name in the snapshot, and its stamp.
OWN, INDEX, SHELL = ".ezpz", "index", "shell"
# When the job began, in ns. The file CHANGED + that time lists what had changed by then.
START, CHANGED = "EZPZ_SNAPSHOT_START", "changed-"
# Beside the snapshots: a mark for each file that a job has written, and that is thus a result.
WRITTEN = "written"

_open, _LIBRARY = io.open, dirname(os.__file__) + os.sep


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read(path: str) -> bytes:
    with _open(path, "rb") as file:
        return file.read()


def _fields(path: str) -> list[str]:
    return os.fsdecode(_read(path)).split("\0")[:-1]


def _changed_at(path: str) -> int:
    try:
        return stat(path).st_ctime_ns
    except OSError:
        return 0


def _is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(_LIBRARY)


class Submitted:
    """The files of one snapshot."""

    def __init__(self, folder: str) -> None:
        self.folder, self.start = folder, int(os.environ.get(START) or 0)
        index = f"{folder}/{OWN}/{INDEX}"
        kind, *fields = _fields(index)
        self.submitted, self.is_shell = stat(index).st_mtime_ns, kind == SHELL
        self.files = {fields[at]: fields[at + 1 : at + 3] for at in range(0, len(fields), 3)}
        self.folders: dict[str, set[str]] = {}
        for path in self.files:
            while path != os.sep:
                path, name = os.path.split(path)
                is_known = path in self.folders
                self.folders.setdefault(path, set()).add(name)
                if is_known:
                    break
        try:
            self.changed_before = set(_fields(f"{folder}/{OWN}/{CHANGED}{self.start}"))
        except OSError:
            self.changed_before = set()
        self._names = set(map(basename, self.files))
        self._served, self._written, self._said = set(), set(), set()  # type: set[str], set[str], set[str]

    def find(self, given: Any) -> str:
        """The path under which the snapshot knows this file, if it does."""
        path = "" if isinstance(given, int) else os.fsdecode(given)
        if basename(path) not in self._names or _is_installed(path):
            return ""
        if os.pardir not in path and abspath(path) in self.files:
            return abspath(path)
        path = realpath(path)
        return path if path in self.files else ""

    def copy_of(self, path: str) -> str:
        return f"{self.folder}/{self.files[path][0]}"

    def is_edited(self, path: str) -> bool:
        """Has the file changed or gone, and not by the work of a job?"""
        try:
            status = stat(path)
        except OSError:
            status = None
        if status and stamp(status) == self.files[path][1]:
            return False
        if path in self._written or _changed_at(self._mark(path)) >= self.submitted:
            return False
        return not status or _read(path) != _read(self.copy_of(path))

    def source_of(self, given: Any) -> str:
        """The copy that stands in for this file; empty if the file itself will do."""
        path = self.find(given)
        if not path or not self.is_edited(path):
            return ""
        if self.start and (_changed_at(path) > self.start or path not in self.changed_before):
            if self.is_shell:  # what a shell writes cannot be told from an edit
                self._say(path, "has changed since this job began, so it is read as it is now")
                return ""
            self._say(path, "has changed since this job was submitted, and is read as it was")
        self._served.add(path)
        return self.copy_of(path)

    def on_write(self, given: Any) -> None:
        path = self.find(given)
        if not path or path in self._written:
            return
        is_lost = path in self._served and self.is_edited(path) and os.path.isfile(path)
        self._written.add(path)
        if is_lost:
            kept = f"{os.path.splitext(self.folder)[0]}.{basename(path)}.kept"
            with _open(os.open(kept, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(_read(path))
                file.truncate()
            self._say(path, f"is written by this job, which read an older one; kept in {kept}")
        os.makedirs(dirname(self._mark(path)), exist_ok=True)
        _open(self._mark(path), "wb").close()

    def on_import(self, path: str) -> None:
        """Warn of a module that no search for the project's code has found."""
        if _is_installed(path) or "/." in path.replace("/..", "") or "cache" in path:
            return
        is_edited = self.submitted < _changed_at(path) < self.start
        if is_edited and not self.files.keys() & self._beside(realpath(path)):
            self._say(path, "is newer than this job and not in its snapshot; it runs as it is now")

    def _beside(self, path: str) -> set[str]:
        return {f"{dirname(path)}/{name}" for name in self.folders.get(dirname(path), ())}

    def _mark(self, path: str) -> str:
        name = os.fsencode(realpath(path)).replace(b"/", b"%")[-250:]
        return f"{dirname(self.folder)}/{WRITTEN}/{os.fsdecode(name)}"

    def _say(self, path: str, text: str) -> None:
        line = f"ezpz: warning: {ascii(os.path.relpath(path))[1:-1]} {text}\n"
        is_first = os.environ.get("RANK", "0") == "0" and "--multiprocessing-fork" not in sys.argv
        if is_first and line not in self._said:
            self._said.add(line)
            os.write(2, os.fsencode(line))


class StandIn:
    """Calls a built-in function with the arguments that `adjust` makes, and passes for it."""

    def __init__(self, module: Any, name: str, adjust: Callable[..., Call | None]) -> None:
        self.__wrapped__, self._adjust = getattr(module, name), adjust
        self.__module__, self.__doc__ = module.__name__, self.__wrapped__.__doc__
        setattr(module, name, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            args, kwargs = self._adjust(*args, **kwargs) or (args, kwargs)
        except (OSError, TypeError, ValueError):  # the function itself says what is wrong
            args = args
        try:
            return self.__wrapped__(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return str(self.__name__)

    def __eq__(self, other: object) -> bool:  # for os.supports_dir_fd and its kin
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def install(folder: str) -> None:
    if type(io.open).__name__ == StandIn.__name__:
        return
    code = Submitted(folder)
    _serve_files(code)
    _serve_modules(code)
    _serve_script(code)


def _serve_files(code: Submitted) -> None:
    def opening(file: Any, mode: str = "r", *rest: Any, **named: Any) -> Call | None:
        if mode.strip("rbt"):
            code.on_write(file)
        elif copy := code.source_of(file):
            opener = (rest[5] if rest[5:] else named.get("opener")) or os.open
            return (file, mode, *rest[:5]), {**named, "opener": lambda _, how: opener(copy, how)}
        return None

    def reading(path: Any, **named: Any) -> Call | None:
        copy = code.source_of(path)
        return ((copy,), named) if copy else None

    def renaming(src: Any, dst: Any) -> None:
        code.on_write(src)
        code.on_write(dst)

    def looking(path: Any, *, follow_symlinks: bool = True) -> Call | None:
        if code.find(path) in code.changed_before:
            return reading(path, follow_symlinks=follow_symlinks)
        return ((code.folder,), {}) if abspath(path) in gone else None

    builtins.open = StandIn(io, "open", opening)
    StandIn(io, "open_code", reading)
    StandIn(os, "rename", renaming)
    StandIn(os, "replace", renaming)
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):  # Python 3.10
        accessor.open = io.open if accessor.open == io.open else accessor.open
    if code.changed_before:  # so that a deleted file exists, and caches see an edited one's age
        parents = (
            p for p in code.folders if any(f.startswith(f"{p}/") for f in code.changed_before)
        )
        gone = {folder for folder in parents if not os.path.isdir(folder)}
        StandIn(os, "stat", looking)


def _serve_modules(code: Submitted) -> None:
    loader: Any = importer.SourceFileLoader
    get_code, get_data = loader.get_code, loader.get_data

    def submitted_code(self: Any, name: str) -> Any:
        if copy := code.source_of(self.path):  # no bytecode: it would pass for the edited file's
            return self.source_to_code(_read(copy), self.path)
        code.on_import(self.path)
        return get_code(self, name)

    def submitted_stat(path: str) -> os.stat_result:
        try:
            return stat(path)
        except FileNotFoundError:
            if copy := code.source_of(path) or (realpath(path) in code.folders and code.folder):
                return stat(copy)
            raise

    def submitted_names(folder: str) -> list[str]:
        then = set() if _is_installed(folder) else code.folders.get(realpath(folder), set())
        if not then:
            return listdir(folder)
        now = listdir(folder) if os.path.lexists(folder) else []
        # A module that has since become a package must not give way to it.
        return [*then.union(name for name in now if f"{name}.py" not in then)]

    loader.get_code = submitted_code
    loader.get_data = lambda self, path: get_data(self, code.source_of(path) or path)
    # Only the importer sees these, by which it finds a module that has been deleted or moved.
    system = type(sys)("posix")
    vars(system).update(
        vars(importer)["_os"].__dict__, stat=submitted_stat, listdir=submitted_names
    )
    vars(importer)["_os"] = system
    for folder in sys.path_importer_cache.keys() & code.folders.keys():
        del sys.path_importer_cache[folder]


def _serve_script(code: Submitted) -> None:
    """The interpreter reads a script by itself, unless a path hook claims it for runpy."""
    given = getattr(sys, "argv", [""])[0]
    script = abspath(given)
    if script.startswith(f"{code.folder}/"):  # `python "$EZPZ_SNAPSHOT/train.py"`
        copy = script
        script = given = next((path for path in code.files if code.copy_of(path) == copy), "")
    else:
        copy = code.source_of(given)
    if not (copy and script):
        return
    import runpy

    claimed, run_module = abspath(sys.argv[0]), vars(runpy)["_run_module_as_main"]

    def claim(path: str) -> Any:
        if abspath(path) != claimed:
            raise ImportError
        sys.path_hooks.remove(claim)
        vars(runpy)["_run_module_as_main"] = run
        return importer.FileFinder(path)

    def run(*_: object) -> None:
        vars(runpy)["_run_module_as_main"] = run_module
        del sys.path_importer_cache[sys.path.pop(0)]
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, dirname(realpath(script)))
        sys.argv[0], main = given, vars(sys.modules["__main__"])
        path = os.path.join(os.getcwd(), given)
        main.update(__file__=path, __cached__=None)
        main.update(__loader__=importer.SourceFileLoader("__main__", path))
        try:
            exec(compile(_read(copy), path, "exec", dont_inherit=True), main)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    sys.path_hooks.insert(0, claim)
