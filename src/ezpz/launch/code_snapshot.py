"""Running a command from the copy of the code that `ezpz submit --snapshot` made."""

import json
import os
from typing import NamedTuple

from ezpz.errors import EzpzError
from ezpz.launch.python_command import read_python_command

# A job names its copy here. The copy holds the file ORIGIN, which is a Snapshot as JSON.
VARIABLE, ORIGIN, FORMAT = "EZPZ_SNAPSHOT", ".ezpz-origin.json", 1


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
        is_python = os.path.basename(command[0]).startswith("python")
        python = read_python_command(command) if is_python else None
        here = os.path.relpath(os.getcwd(), self.root)
        if python and python.mode != "script" and here.split(os.sep)[0] != os.pardir:
            main = [
                os.path.join(self.folder, self.main),
                os.path.normpath(os.path.join(self.folder, here)),
                python.mode,
            ]
            return [*python.interpreter, *main, python.target, *map(self.word, python.args)]
        program = self.word(command[0]) if os.sep in command[0] else command[0]
        return [program, *map(self.word, command[1:])]

    def word(self, word: str) -> str:
        """The word, or its part after `=`, as the copy's path if it names a file of code."""
        name, equals, value = word.rpartition("=")
        for before, path in (("", word), (name + equals, value)):
            if (file := os.path.relpath(os.path.realpath(path), self.root)) in self.code:
                return before + os.path.join(self.folder, file)
        return word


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
