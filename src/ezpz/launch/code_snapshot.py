"""Running a command from the copy of the code that `ezpz submit --snapshot` made."""

import json
import os
from typing import NamedTuple

from ezpz.errors import EzpzError
from ezpz.launch.python_command import PythonCommand, read_python_command

# A job names its copy here. The copy holds the file ORIGIN, which is a Snapshot as JSON.
VARIABLE, ORIGIN, FORMAT = "EZPZ_SNAPSHOT", ".ezpz-origin.json", 1
# Each of these runs the command that follows its own arguments.
WRAPPERS = (
    *("env", "nice", "time", "timeout", "stdbuf", "numactl", "taskset", "nsys", "srun"),
    *("mpiexec", "mpirun", "uv", "poetry", "pixi", "conda", "mamba", "micromamba"),
)
_CHANGES_FOLDER = ("-C", "-D", "--chdir", "--cwd", "--directory", "-wd", "--wd")


class Snapshot(NamedTuple):
    folder: str
    root: str  # of the project
    commit: str | None
    dirty: bool | None
    code: list[str]  # the files, from the root, for which a command gets the copy
    main: str  # the script that does `python -m` and `-c` (submit/snapshot_main.py)

    def as_text(self) -> str:
        return json.dumps({"format": FORMAT, **self._asdict()})

    def redirect(self, command: list[str]) -> list[str]:
        """The same command, on the copy's files. The current folder stays."""
        wrapper, python = find_python(command)
        here = os.path.relpath(os.getcwd(), self.root)
        if python and python.mode != "script" and here.split(os.sep)[0] != os.pardir:
            main = [
                os.path.join(self.folder, self.main),
                os.path.normpath(os.path.join(self.folder, here)),
                python.mode,
            ]
            start = [*wrapper[:1], *map(self.word, wrapper[1:]), *python.interpreter]
            return [*start, *main, python.target, *map(self.word, python.args)]
        program = self.word(command[0]) if os.sep in command[0] else command[0]
        return [program, *map(self.word, command[1:])]

    def import_path(self, given: str) -> str:
        """A PYTHONPATH that replaces the job's, with each of the project's folders as its copy."""
        folders = []
        for name in given.split(os.pathsep) if given else ():
            inside = os.path.relpath(os.path.realpath(name), self.root)
            is_ours = inside.split(os.sep)[0] != os.pardir
            folders += [os.path.normpath(os.path.join(self.folder, inside))] if is_ours else []
            folders.append(name)
        # These stand for the project's editable install.
        of_job = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return os.pathsep.join([*folders, *(n for n in of_job if n.startswith(self.folder))])

    def word(self, word: str) -> str:
        """The word, or its part after `=`, as the copy's path if it names a file of code."""
        name, equals, value = word.rpartition("=")
        if name == "PYTHONPATH":  # as `env` takes it
            return f"{name}={self.import_path(value)}"
        for before, path in (("", word), (name + equals, value)):
            if (file := os.path.relpath(os.path.realpath(path), self.root)) in self.code:
                return before + os.path.join(self.folder, file)
        return word


def find_python(command: list[str]) -> tuple[list[str], PythonCommand | None]:
    """The words of a wrapper such as `uv run`, if any, and the Python command after them."""
    is_wrapped = os.path.basename(command[0]) in WRAPPERS
    for index, word in enumerate(command if is_wrapped else command[:1]):
        if word.startswith(_CHANGES_FOLDER):
            break
        if os.path.basename(word).startswith("python") and "=" not in word:
            return command[:index], read_python_command(command[index:])
    return [], None


def current_snapshot() -> Snapshot | None:
    if not (folder := os.environ.get(VARIABLE)):
        return None
    try:
        with open(os.path.join(folder, ORIGIN)) as file:
            content = json.load(file)
        return Snapshot(folder, *(content[name] for name in Snapshot._fields[1:]))
    except (OSError, ValueError, KeyError):
        raise EzpzError(
            f"the copy of the code in {folder} is gone or damaged",
            f"submit again; or unset {VARIABLE}, to run the code as it is now",
        ) from None
