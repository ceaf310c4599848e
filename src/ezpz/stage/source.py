"""The files to stage, and a digest that changes whenever they do."""

import glob
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ezpz.errors import EzpzError
from ezpz.stage.relocate import BYTECODE, INTERPRETER, python_home

# Part of every digest: a release that packs or relocates differently raises it.
FORMAT = 3
PACKS = ".ezpz-packs-"
_TARBALL = re.compile(r"(.+?)\.(?:tar(?:\.(?:gz|bz2|xz|zst))?|tgz)")


class Entry(NamedTuple):
    name: str  # inside the copy
    path: str
    stat: os.stat_result


class Source(NamedTuple):
    path: str
    name: str
    is_tarball: bool
    interpreter: str  # the folder of a uv-managed Python, which goes along
    entries: list[Entry]
    digest: str

    @property
    def size(self) -> int:
        return sum(entry.stat.st_size for entry in self.entries)

    @property
    def is_environment(self) -> bool:
        return os.path.exists(f"{self.path}/bin/python")

    def origins(self) -> dict[str, str]:
        """Return each spelling of a folder that is copied, with where it lies inside the copy."""
        if self.is_tarball:
            return {}
        found = {self.path: "", os.path.realpath(self.path): ""}
        if self.interpreter:
            found |= dict.fromkeys([python_home(self.path), self.interpreter], f"/{INTERPRETER}")
        return found


def active_environment(environ: Mapping[str, str]) -> str:
    ours = sys.prefix if sys.prefix != sys.base_prefix else ""
    conda = "" if environ.get("VIRTUAL_ENV") else environ.get("CONDA_PREFIX", "")
    prefix = environ.get("VIRTUAL_ENV") or conda or ours
    fix = "run ezpz_setup_env or activate a venv; `ezpz stage FOLDER` copies any other folder"
    if not prefix:
        raise EzpzError("no environment is active, so there is nothing to stage", fix)
    if os.path.isdir(conda) and os.stat(conda).st_uid != os.geteuid():
        raise EzpzError(f"the active environment, {conda}, is the site's and is not staged", fix)
    return prefix


def read_source(path: str) -> Source:
    path = os.path.abspath(path)
    name, interpreter = os.path.basename(path), ""
    tarball = _TARBALL.fullmatch(name) if os.path.isfile(path) else None
    try:
        if tarball:
            name, entries = tarball[1], [Entry(name, path, os.stat(path))]
        else:
            entries, interpreter = list(_walk(path, "")), _managed_interpreter(path)
            entries += _walk(interpreter, f"{INTERPRETER}/") if interpreter else ()
    except OSError as error:
        raise EzpzError(
            f"cannot stage {error.filename}: {error.strerror}",
            "name a folder that you can read all of, or a .tar, .tar.gz, .tar.xz or .tar.zst file",
        ) from None
    return Source(path, name, bool(tarball), interpreter, entries, _digest(path, entries))


def _walk(folder: str, prefix: str) -> Iterator[Entry]:
    with os.scandir(folder) as listing:
        children = sorted(listing, key=lambda child: child.name)
    for child in children:
        # Python writes bytecode by way of temporary files, which come and go as we look.
        if child.name.startswith(PACKS) or (".pyc." in child.name and BYTECODE in prefix):
            continue
        entry = Entry(prefix + child.name, child.path, child.stat(follow_symlinks=False))
        kind = stat.S_IFMT(entry.stat.st_mode)
        if kind in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            yield entry
        if kind == stat.S_IFDIR:
            yield from _walk(child.path, entry.name + "/")


def _digest(path: str, entries: list[Entry]) -> str:
    """Hash the names, sizes and times. Reading every file would cost as much as packing it."""
    lines = [f"{FORMAT} {os.path.realpath(path)}"]
    for name, _, facts in entries:
        if BYTECODE in name:  # a mere import changes it
            continue
        # `cp -p` keeps the time of modification, but nothing can keep that of the last change.
        times = f"{facts.st_mtime_ns} {facts.st_ctime_ns}"
        changing = "" if stat.S_ISDIR(facts.st_mode) else f"{facts.st_size} {times}"
        lines.append(f"{name}\0{facts.st_mode} {changing}")
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()[:16]


def _managed_interpreter(venv: str) -> str:
    home = python_home(venv)
    if not home or os.path.exists(f"{venv}/{INTERPRETER}"):
        return ""
    notes = glob.glob(f"{glob.escape(home)}/lib/*/EXTERNALLY-MANAGED")
    managed = any(b"managed by uv" in Path(note).read_bytes() for note in notes)
    return os.path.realpath(home) if managed else ""
