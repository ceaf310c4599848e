"""A submitted job's snapshot: its record, and the part of a command that no Python reads.

submit/snapshot.py writes it, and as_submitted/ serves it to the job's Pythons.
"""

import contextlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from ezpz import as_submitted
from ezpz.as_submitted import ezpz_snapshot
from ezpz.as_submitted.ezpz_snapshot.files import INDEX, OWN, SHELL, Submitted, is_inherited
from ezpz.common import messages
from ezpz.common.files import read_text, write_atomically
from ezpz.common.python_command import PYTHON, SHELLS
from ezpz.errors import EzpzError
from ezpz.plan.code_exclude import exclude_from_git, literal
from ezpz.protocol.config import SNAPSHOT

# The snapshot holds the file ORIGIN, which is a CodeSnapshot as JSON.
ORIGIN, FORMAT = ".ezpz-origin.json", 2
STAND_IN = "stand-in-"  # in OWN: a link to each file that `redirect` has put in the project


class CodeSnapshot(NamedTuple):
    folder: str
    root: str  # of the project
    commit: str | None
    dirty: bool | None
    uncopied: tuple[str, ...] = ()  # files and folders of code, past the limits
    is_kept: bool = True  # for good, and not only while a job needs it

    def as_text(self) -> str:
        return json.dumps({"format": FORMAT, **self._asdict()})

    def write_index(self, files: Iterable[tuple[str, str, str]], is_shell: bool) -> None:
        """Write the index and its readers. Each file is its path, stored name and stamp."""
        own = os.path.join(self.folder, OWN)
        for package, inside in ((ezpz_snapshot, "ezpz_snapshot"), (as_submitted, "")):
            os.makedirs(os.path.join(own, inside), exist_ok=True)
            for name in (name for name in os.listdir(package.__path__[0]) if name.endswith(".py")):
                with open(os.path.join(package.__path__[0], name), "rb") as file:
                    write_atomically(os.path.join(own, inside, name), file.read())
        fields = [SHELL if is_shell else "", *(field for file in files for field in file), ""]
        write_atomically(os.path.join(own, INDEX), os.fsencode("\0".join(fields)))

    def redirect(self, command: list[str]) -> list[str]:
        """Give the command a stand-in for each edited file that no Python would read."""
        code = Submitted(self.folder)
        program = shutil.which(command[0]) or command[0]
        is_shell = os.path.basename(program) in SHELLS
        is_script = read_text(program, 2) == "#!"
        has_python = is_script or any(re.search(rf"{PYTHON}|\.py$", word) for word in command)
        words = []
        for before, word in zip(["", *command], command, strict=False):
            flag, equals, value = word.rpartition("=")
            path = code.find(value) if before or os.sep in word else ""
            if flag == "PYTHONPATH":  # as `env` takes it
                word = f"{flag}={self.folder}/{OWN}{os.pathsep}{value}"
            elif is_shell and re.fullmatch(r"-\w*c", before) and code.changed_before:
                word = code.served_in(word)
            elif path and is_shell_script(code.copy_of(path), path):
                word = flag + equals + self._stand_in(code, value, is_script=True)
            elif path and not (has_python or is_shell):
                word = flag + equals + self._stand_in(code, value, is_script=False)
            words.append(word)
        return words

    def _stand_in(self, code: Submitted, given: str, is_script: bool) -> str:
        """Write the old file beside the new one, as a script finds its project by its path."""
        path = code.find(given)
        source = code.source_of(given)
        with open(source or code.copy_of(path), errors="surrogateescape", newline="") as file:
            then = file.read()
        text = code.served_in(then) if is_script and code.changed_before else then
        if text == then and not source:
            return given
        folder, name = os.path.split(path)
        beside = os.path.join(folder, f".ezpz-{self.folder.rpartition('-')[2][:6]}-{name}")
        try:
            mode = os.stat(code.copy_of(path)).st_mode & 0o700
            exclude_from_git(folder, literal(os.path.basename(beside)))
            write_atomically(beside, text.encode(errors="surrogateescape"), mode)
            with contextlib.suppress(FileExistsError):
                os.symlink(beside, f"{self.folder}/{OWN}/{STAND_IN}{zlib.crc32(os.fsencode(path))}")
        except OSError as error:
            raise EzpzError(
                f"{given} has changed since this job was submitted, and the job cannot write the "
                f"old one beside it: {error.strerror}",
                "submit again",
            ) from None
        return beside


def is_shell_script(path: str, name: str = "") -> bool:
    is_named = (name or path).endswith((".sh", ".bash"))
    return is_named or bool(re.match(r"#!.*sh\b", read_text(path, 256)))


def read_snapshot(folder: str) -> CodeSnapshot:
    with open(os.path.join(folder, ORIGIN)) as file:
        content = json.load(file)
    if content["format"] > FORMAT:
        raise ValueError
    fields = {name: content[name] for name in CodeSnapshot._fields if name in content}
    snapshot = CodeSnapshot(**fields)._replace(folder=folder)
    if content["format"] == 1 and not os.path.exists(os.path.join(folder, OWN, INDEX)):
        files = ((os.path.join(snapshot.root, name), name, "") for name in content["code"])
        snapshot.write_index(files, is_shell=False)
    return snapshot


def current_snapshot() -> CodeSnapshot | None:
    if is_inherited():
        os.environ.pop(SNAPSHOT, None)
    if not (folder := os.environ.get(SNAPSHOT)):
        return None
    try:
        return read_snapshot(folder)
    except (OSError, ValueError, KeyError, TypeError):
        if os.environ.get("EZPZ_SNAPSHOT_EDITED") == "0":  # as after a script's `rm -r outputs`
            del os.environ[SNAPSHOT]
            messages.warn("the copy of the code is gone, so edits from now on reach this job")
            return None
        raise EzpzError(
            f"the copy of the code in {folder} is gone, damaged or of a later ezpz",
            f"submit again; or unset {SNAPSHOT}, to run the code as it is now",
        ) from None
