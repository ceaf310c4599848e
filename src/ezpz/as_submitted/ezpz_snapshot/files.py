"""A snapshot's files: which have been edited, and which have become results."""

from __future__ import annotations

import _io
import os
import sys
from os import stat
from os.path import abspath, basename, dirname, realpath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# In the snapshot: a folder with this package, and the index. Its fields end in NULs: first
# SHELL if the job's script may write code, then each file's path, name there, and stamp.
OWN, INDEX, SHELL = ".ezpz", "index", "shell"
# When the job began, in ns. The file CHANGED + that time lists what had changed by then.
START, CHANGED = "EZPZ_SNAPSHOT_START", "changed-"
# Beside the snapshots: a mark for each file that a job has written, and that is thus a result.
WRITTEN = "written"

_open = _io.open  # io.open may be a stand-in already
_LIBRARY = dirname(os.__file__) + os.sep


def is_inherited() -> bool:
    """Tell whether the snapshot is that of another job, which has queued this one."""
    owner = os.environ.get("EZPZ_SNAPSHOT_JOB", "").split("/")
    ours = (os.environ.get(name) for name in ("SLURM_JOB_ID", "PBS_JOBID"))
    return len(owner) == 2 and any(job and job != owner[at] for at, job in enumerate(ours))


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def read(path: str) -> bytes:
    with _open(path, "rb") as file:
        return file.read()


def _fields(path: str) -> list[str]:
    return os.fsdecode(read(path)).split("\0")[:-1]


def _changed_at(path: str) -> int:
    try:
        return stat(path).st_ctime_ns
    except OSError:
        return 0


def is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(_LIBRARY)


class Submitted:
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
        self._written: set[str] = set()
        self._said: set[str] = set()

    def find(self, given: Any) -> str:
        """Return the path under which the snapshot knows this file, if it does."""
        path = "" if isinstance(given, int) else os.fsdecode(given)
        if basename(path) not in self._names or is_installed(path):
            return ""
        if os.pardir not in path and abspath(path) in self.files:
            return abspath(path)
        path = realpath(path)
        return path if path in self.files else ""

    def copy_of(self, path: str) -> str:
        return f"{self.folder}/{self.files[path][0]}"

    def is_edited(self, path: str) -> bool:
        """Tell whether the file has changed or gone, and not by the work of a job."""
        try:
            with _open(path, "rb", 0) as file:  # NFS would answer a plain stat from its cache
                if stamp(os.fstat(file.fileno())) == self.files[path][1]:
                    return False
                now = file.read()
        except OSError:
            now = None
        if path in self._written or self._is_marked(path):
            return False
        try:
            return now != read(self.copy_of(path))
        except OSError:  # the snapshot has been removed
            return False

    def source_of(self, given: Any) -> str:
        """Return the copy that stands in for this file; empty if the file itself will do."""
        path = self.find(given)
        if not path or not self.is_edited(path):
            return ""
        if self.start and (_changed_at(path) > self.start or path not in self.changed_before):
            if self.is_shell:  # what a shell writes cannot be told from an edit
                self._say(path, "has changed since this job began, so it is read as it is now")
                return ""
            self._say(path, "has changed since this job was submitted, and is read as it was")
        return self.copy_of(path)

    def on_command(self, text: str, lasting: float = 0) -> None:
        """Take the files that a shell's commands plainly write for results, from now on."""
        for sign in ("&&", "|", ";"):
            text = text.replace(sign, "\n")
        for line in text.replace(">", " > ").splitlines():
            words = [word.strip("\"'") for word in line.split()]
            targets = [word for at, word in enumerate(words[1:]) if words[at] in (">", "-o")]
            if "tee" in words or ({"sed", "perl", "yq"} & {*words} and " -i" in line):
                targets = words
            elif {"cp", "mv"} & {*words}:
                targets.append(words[-1])
            for target in targets:
                self.on_write(target, lasting)

    def on_write(self, given: Any, lasting: float = 0) -> None:
        """Mark a file as a result, also for jobs submitted in the next `lasting` seconds."""
        path = self.find(given)
        if not path or path in self._written:
            return
        is_lost = not lasting and self.is_edited(path) and os.path.isfile(path)
        self._written.add(path)
        if is_lost:
            kept = f"{os.path.splitext(self.folder)[0]}.{basename(path)}.kept"
            with _open(os.open(kept, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(read(path))
                file.truncate()
            self._say(path, f"was edited, and this job writes it; the edit is kept in {kept}")
        os.makedirs(dirname(self._mark(path)), exist_ok=True)
        _open(self._mark(path), "wb").close()
        if lasting:
            until = stat(self._mark(path)).st_mtime + lasting
            os.utime(self._mark(path), (until, until))

    def served_in(self, text: str) -> str:
        """Rewrite shell text to keep the snapshot on PYTHONPATH, and to read files from it."""
        import re

        def served(word: re.Match[str]) -> str:
            is_served = not word[0].endswith(".sh") and self.source_of(word[0])
            name = self.files[self.find(word[0])][0] if is_served else " "
            return word[0] if " " in name else f'"$EZPZ_SNAPSHOT"/{name}'

        reader = r"(?<![\w./-])(cat|cp|grep|awk|sed|head|tail|yq|jq|envsubst|source) [^;|&\n]*"
        text = re.sub(
            reader, lambda line: re.sub(r"(?<= )[\w./-]+(?=[\s)`]|$)", served, line[0]), text
        )
        return re.sub(r"\bPYTHONPATH=", f'PYTHONPATH="$EZPZ_SNAPSHOT"/{OWN}:', text)

    def on_import(self, path: str) -> None:
        """Warn of a module that no search for the project's code has found."""
        if is_installed(path) or "/." in path.replace("/..", "") or "cache" in path:
            return
        is_edited = self._copied() < _changed_at(path) < self.start
        if is_edited and not self.files.keys() & self._beside(realpath(path)):
            self._say(path, "is newer than this job and not in its snapshot; it runs as it is now")

    def _copied(self) -> int:
        """Return when the code was copied. A rerun has a new index, and the old reader."""
        try:
            return stat(f"{self.folder}/{OWN}/sitecustomize.py").st_mtime_ns
        except OSError:
            return self.submitted

    def _beside(self, path: str) -> set[str]:
        return {f"{dirname(path)}/{name}" for name in self.folders.get(dirname(path), ())}

    def _is_marked(self, path: str) -> bool:
        try:
            return stat(self._mark(path)).st_mtime_ns >= self.submitted
        except OSError:
            return False

    def _mark(self, path: str) -> str:
        name = os.fsencode(realpath(path)).replace(b"/", b"%")[-250:]
        return f"{dirname(self.folder)}/{WRITTEN}/{os.fsdecode(name)}"

    def _say(self, path: str, text: str) -> None:
        line = f"ezpz: warning: {ascii(os.path.relpath(path))[1:-1]} {text}\n"
        is_first = os.environ.get("RANK", "0") == "0" and "--multiprocessing-fork" not in sys.argv
        if is_first and line not in self._said:
            self._said.add(line)
            os.write(2, os.fsencode(line))
