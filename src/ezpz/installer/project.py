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

from ezpz.common.files import write_atomically
from ezpz.errors import EzpzError
from ezpz.installer import requirements
from ezpz.installer.requirements import Requirement

RECORD = ".ezpz-sync"
FORMAT = "1"
UNFINISHED = "unfinished"
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(.+)")
# A string, or the end of the list: `]` may also stand inside a string.
_IN_LIST = re.compile(r"""#.*|"((?:\\.|[^"\\])*)"|'([^']*)'|(\])""")


def _read(file: Path) -> str:
    data = file.read_bytes() if file.is_file() else b""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>`
    return data.decode("utf-16" if utf16 else "utf-8-sig", "replace").replace("\r\n", "\n")


@dataclass
class Project:
    folder: Path
    files: str  # as the shell found them: "uv.lock", or "pyproject.toml and requirements.txt"

    @cached_property
    def pyproject(self) -> str:
        return "" if self.files == "requirements.txt" else _read(self.folder / "pyproject.toml")

    @cached_property
    def lock(self) -> str:
        return _read(self.folder / "uv.lock")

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
        table = re.search(r"(?ms)^ *\[dependency-groups\](.*?)(?=^ *\[|\Z)", self.pyproject)
        return bool(table and re.search(r"""(?m)^\s*["']?dev["']?\s*=""", table[1]))

    @cached_property
    def requirements_files(self) -> list[Path]:
        """requirements.txt, and the files that it includes."""
        found = [self.folder / "requirements.txt"] if "requirements.txt" in self.files else []
        for file in found:
            lines = (line.text for line in requirements.in_file(_read(file)))
            for flag in filter(None, map(_INCLUDE.match, lines)):
                included = Path(os.path.normpath(file.parent / flag[1].strip("\"'")))
                if os.path.isfile(included) and included not in found:
                    found.append(included)
        return found

    @property
    def inputs(self) -> list[Path]:
        """The files whose change calls for another sync."""
        names = ["uv.lock"] if self.is_locked else []
        names += ["pyproject.toml"] if self.pyproject else []
        return [*(self.folder / name for name in names), *self.requirements_files]

    def listed(self, key: str) -> Iterator[Requirement]:
        """The requirements in each of pyproject.toml's lists whose key matches."""
        for start in re.finditer(rf"""^\s*["']?(?:{key})["']? *= *\[""", self.pyproject, re.M):
            for found in _IN_LIST.finditer(self.pyproject, start.end()):
                if found[3]:
                    break
                if text := found[1] or found[2]:
                    yield requirements.parse(text.replace('\\"', '"'))

    def stated(self, lists: list[str]) -> Iterator[Requirement]:
        """What an unlocked project itself asks for, with these extras and groups."""
        yield from self.listed("|".join([r"[\w-]*dependencies", *lists]))
        for file in self.requirements_files:
            yield from requirements.in_file(_read(file))

    def has_source_for(self, package: str) -> bool:
        """Does [tool.uv.sources] name a place for it?"""
        entry = rf"^{re.escape(package)} *= *\[?\s*\{{"
        return "[tool.uv.sources" in self.pyproject and bool(re.search(entry, self.pyproject, re.M))

    def registries(self, names: set[str]) -> list[str]:
        """The indexes and folders in which the lock found these packages."""
        entry = r'^name = "(.+)"\nversion = .*\nsource = \{ registry = "(.+?)"'
        found = re.findall(entry, self.lock, re.MULTILINE)
        return list(dict.fromkeys(place for name, place in found if name in names))


def read_record(venv: Path) -> dict[str, str]:
    lines = _read(venv / RECORD / "state").splitlines()
    record = dict(line.split("=", 1) for line in lines if "=" in line)
    if record.get("format", FORMAT) != FORMAT:
        raise EzpzError(
            f"{venv} was synced by a newer ezpz (format {record['format']})",
            f"source that release's ezpz.sh, or remove {venv / RECORD}",
        )
    return record


def copy_inputs(project: Project, folder: Path) -> None:
    """Copy the inputs, with their times. Do it first, since they may change during the install."""
    for number, file in enumerate(project.inputs, 1):
        shutil.copy2(file, folder / str(number))


def write_record(venv: Path, project: Project, copies: Path, **fields: str) -> None:
    folder = venv / RECORD
    folder.mkdir(exist_ok=True)
    for copy in copies.iterdir():
        copy.replace(folder / copy.name)
    lines = [f"format={FORMAT}", f"folder={project.folder}", f"files={project.files}"]
    lines += [f"{key}={value}" for key, value in fields.items()]
    lines += [f"input={file}" for file in project.inputs]
    write_atomically(folder / "state", os.fsencode("\n".join(lines) + "\n"), mode=0o666)
