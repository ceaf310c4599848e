"""A project's files, and the record of the last `ezpz_sync`, which project.sh reads.

docs/projects.md describes the record. TOML is only searched, since Python 3.10 cannot parse it.
"""

import codecs
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ezpz.common.files import write_atomically
from ezpz.errors import EzpzError
from ezpz.installer import other_locks, requirements
from ezpz.installer.requirements import Requirement

RECORD = ".ezpz-sync"
FORMAT = "1"
UNFINISHED = "unfinished"
DIFFERS = "differs"
_INCLUDE = r"(?:-r\s*|--requirement[\s=]+)"
_CONSTRAIN = r"(?:-c\s*|--constraint[\s=]+)"
# A string, or the end of the list: `]` may also stand inside a string.
_IN_LIST = re.compile(r"""#.*|"((?:\\.|[^"\\])*)"|'([^']*)'|(\])""")


class LockedPackage(NamedTuple):
    name: str
    version: str  # empty if it is known only once the package is built
    kind: str  # registry, git, url, path, directory, editable or virtual
    place: str


def _read(file: Path) -> str:
    data = file.read_bytes() if file.is_file() else b""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>`
    return data.decode("utf-16" if utf16 else "utf-8-sig", "replace").replace("\r\n", "\n")


def _listed(toml: str, key: str) -> Iterator[Requirement]:
    for start in re.finditer(rf"""^\s*["']?(?:{key})["']? *= *\[""", toml, re.M):
        for found in _IN_LIST.finditer(toml, start.end()):
            if found[3]:
                break
            if text := found[1] or found[2]:
                yield requirements.parse(text.replace('\\"', '"'))


@dataclass
class Project:
    folder: Path
    files: str  # as the shell found them: "uv.lock", or "pyproject.toml and requirements.txt"

    @cached_property
    def pyproject(self) -> str:
        is_used = self.is_locked or "pyproject.toml" in self.files
        return _read(self.folder / "pyproject.toml") if is_used else ""

    @property
    def lock_name(self) -> str:
        """The lock that is followed, which may be another tool's; empty if there is none."""
        return next((name for name in ("uv.lock", *other_locks.NAMES) if name in self.files), "")

    @cached_property
    def lock(self) -> str:
        return _read(self.folder / self.lock_name) if self.lock_name else ""

    @property
    def is_locked(self) -> bool:
        return self.files == "uv.lock"

    @property
    def is_package(self) -> bool:
        """Can the project itself be installed? This is uv's rule, with setup.py added."""
        if said := re.search(r"^package *= *(true|false)", self.pyproject, re.MULTILINE):
            return said[1] == "true"
        return "[build-system]" in self.pyproject or (self.folder / "setup.py").is_file()

    @property
    def members(self) -> list[str]:
        """The projects of a locked workspace; empty if this is no workspace."""
        found = re.search(r"^members = \[(.*?)\]", self.lock, re.MULTILINE | re.DOTALL)
        return re.findall(r'"(.+?)"', found[1]) if found else []

    @property
    def has_dev_group(self) -> bool:
        """An extra may be named dev too, so only this table counts."""
        return bool(re.search(r"""(?m)^\s*["']?dev["']?\s*=""", self._table("dependency-groups")))

    def _table(self, name: str) -> str:
        table = re.search(rf"(?ms)^ *\[{re.escape(name)}\](.*?)(?=^ *\[|\Z)", self.pyproject)
        return table[1] if table else ""

    @cached_property
    def requirements_files(self) -> list[Path]:
        """requirements.txt, and the files that it includes."""
        return self._included(f"{_INCLUDE}|{_CONSTRAIN}")

    def _included(self, flags: str) -> list[Path]:
        found = [self.folder / "requirements.txt"] if "requirements.txt" in self.files else []
        for file in found:
            lines = (line.text for line in requirements.in_file(_read(file)))
            for flag in filter(None, map(re.compile(f"(?:{flags})(.+)").match, lines)):
                included = Path(os.path.normpath(file.parent / flag[1].strip("\"'")))
                if os.path.isfile(included) and included not in found:
                    found.append(included)
        return found

    @property
    def inputs(self) -> list[Path]:
        """The files whose change calls for another sync."""
        names = [self.lock_name] if self.lock_name else []
        names += ["pyproject.toml"] if self.pyproject else []
        return [*(self.folder / name for name in names), *self.requirements_files]

    def listed(self, key: str) -> Iterator[Requirement]:
        """The requirements in each of pyproject.toml's lists whose key matches."""
        return _listed(self.pyproject, key)

    def required(self, extras: str = "", groups: str = "") -> list[Requirement]:
        """What must be installed, with the extras and groups that match these patterns.

        Unlike `stated`, this leaves out what only may count: constraints, other tools' lists, and
        the requirements that the project overrides or takes from a source of its own.
        """
        found = list(_listed(self._table("project"), "dependencies"))
        found += _listed(self._table("project.optional-dependencies"), extras)
        found += _listed(re.sub(r"\{.*?\}", "", self._table("dependency-groups")), groups)
        itself = re.search(r"""(?m)^name *= *["'](.+?)["']""", self._table("project"))
        skipped = self.overridden | {requirements.name_in(itself[1]) if itself else ""}
        found = [r for r in found if r.name not in skipped and not self.has_source_for(r.name)]
        for file in self._included(_INCLUDE):
            found += requirements.in_file(_read(file))
        return [r for r in found if r.name and "${" not in r.versions]

    @cached_property
    def overridden(self) -> set[str]:
        settings = f"{self.pyproject}\n{_read(self.folder / 'uv.toml')}"
        return {r.name for r in _listed(settings, "(override|exclude)-dependencies")}

    def stated(self, lists: list[str]) -> Iterator[Requirement]:
        """What an unlocked project itself asks for, with these extras and groups."""
        yield from self.listed("|".join([r"[\w-]*dependencies", *lists]))
        for file in self.requirements_files:
            yield from requirements.in_file(_read(file))

    def has_source_for(self, package: str) -> bool:
        """Does [tool.uv.sources] name a place for it?"""
        name = "(?i:" + re.escape(package).replace(r"\-", "[-_.]") + ")"
        entry = rf"""^["']?{name}["']? *= *\[?\s*\{{|^\[+tool\.uv\.sources\.{name}\]"""
        return "[tool.uv.sources" in self.pyproject and bool(re.search(entry, self.pyproject, re.M))

    @cached_property
    def locked_packages(self) -> list[LockedPackage]:
        entry = r'^name = "(.+)"\n(?:version = "(.+)"\n)?source = \{ (\w+) = "(.+?)"'
        return [LockedPackage(*found) for found in re.findall(entry, self.lock, re.MULTILINE)]

    @property
    def platforms(self) -> list[str]:
        """The markers of the platforms that uv.lock covers; empty if it covers all."""
        return [marker.text for marker in _listed(self.lock, "supported-markers")]

    def registries(self, names: set[str]) -> list[str]:
        """The indexes and folders in which the lock found these packages."""
        found = (p.place for p in self.locked_packages if p.kind == "registry" and p.name in names)
        return list(dict.fromkeys(found))


def read_record(venv: Path) -> dict[str, str]:
    lines = _read(venv / RECORD / "state").splitlines()
    record = dict(line.split("=", 1) for line in lines if "=" in line)
    if record.get("format", FORMAT) != FORMAT:
        raise EzpzError(
            f"{venv} was synced by a newer ezpz (format {record['format']})",
            f"source that release's ezpz.sh, or remove {venv / RECORD}",
        )
    return record


def write_difference(venv: Path, text: str) -> None:
    """Record how the venv has come to differ from the last sync; empty if it does not."""
    if text:
        write_atomically(venv / RECORD / DIFFERS, os.fsencode(text + "\n"), mode=0o666)
    else:
        (venv / RECORD / DIFFERS).unlink(missing_ok=True)


def copy_inputs(project: Project, folder: Path) -> None:
    """Copy the inputs, with their times. Do it first, since they may change during the install."""
    for number, file in enumerate(project.inputs, 1):
        shutil.copy2(file, folder / str(number))


def write_record(venv: Path, project: Project, copies: Path, **fields: str) -> None:
    folder = venv / RECORD
    folder.mkdir(exist_ok=True)
    for copy in copies.iterdir():
        copy.replace(folder / copy.name)
    write_difference(venv, "")
    lines = [f"format={FORMAT}", f"folder={project.folder}", f"files={project.files}"]
    lines += [f"{key}={value}" for key, value in fields.items()]
    lines += [f"input={file}" for file in project.inputs]
    write_atomically(folder / "state", os.fsencode("\n".join(lines) + "\n"), mode=0o666)
