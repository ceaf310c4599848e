"""The three ways in which Python reads code: `open`, an import, and the main script."""

from __future__ import annotations

import _frozen_importlib_external as importer
import builtins
import io
import os
import sys
from os import listdir, stat
from os.path import abspath, dirname, realpath

from .files import Submitted, is_installed, read
from .stand_in import StandIn, hide_this_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .stand_in import Call


def install(folder: str) -> Submitted:
    """Serve the snapshot, once: a preloaded rank has this package under two names."""
    if type(io.open).__name__ != StandIn.__name__:
        code = Submitted(folder)
        _serve_files(code)
        _serve_modules(code)
        _serve_script(code)
        vars(io.open)["submitted"] = code
    return vars(io.open)["submitted"]  # type: ignore[no-any-return]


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

    gone: set[str] = set()  # folders
    builtins.open = StandIn(io, "open", opening)
    StandIn(io, "open_code", reading)
    StandIn(os, "rename", renaming)
    StandIn(os, "replace", renaming)
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):  # Python 3.10
        accessor.open = io.open if accessor.open == io.open else accessor.open
    if code.changed_before:  # so that a deleted file exists, and caches see an edited one's age
        for folder in set(map(dirname, code.changed_before)):
            while not os.path.lexists(folder):
                gone.add(folder)
                folder = dirname(folder)
        StandIn(os, "stat", looking)


def _serve_modules(code: Submitted) -> None:
    loader: Any = importer.SourceFileLoader
    get_code, get_data = loader.get_code, loader.get_data

    def submitted_code(self: Any, name: str) -> Any:
        if copy := code.source_of(self.path):  # no bytecode: it would pass for the edited file's
            return self.source_to_code(read(copy), self.path)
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
        then = set() if is_installed(folder) else code.folders.get(realpath(folder), set())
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
    """Run an edited script as submitted. Only a path hook keeps Python from reading it."""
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
        path = os.path.join(os.getcwd() if sys.hexversion >= 0x03090000 else "", given)
        main.update(__file__=path, __cached__=None)
        main.update(__loader__=importer.SourceFileLoader("__main__", path))
        try:
            exec(compile(read(copy), path, "exec", dont_inherit=True), main)
        except BaseException as error:
            hide_this_frame(error)
            raise

    sys.path_hooks.insert(0, claim)
