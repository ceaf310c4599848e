"""The pack: one archive of a source, kept on the shared file system until the source changes."""

import contextlib
import glob
import gzip
import hashlib
import os
import re
import stat
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from ezpz.common.files import cache_folder, hide_from_git, replacing
from ezpz.common.text import show_size
from ezpz.errors import EzpzError
from ezpz.stage.folders import make_private, remove_leftovers
from ezpz.stage.node import Task
from ezpz.stage.progress import now_and_then, say
from ezpz.stage.relocate import INTERPRETER
from ezpz.stage.source import PACKS, Entry, Source, read_source
from ezpz.stage.transfer import read_chunks


def with_pack(task: Task, source: Source, compress: bool) -> Task:
    """Return the task with the source's pack in it. The pack is made unless one has been kept."""
    try:
        if source.is_tarball:
            path, checksum = source.path, _checksum(source.path)
        else:
            # A pack is named ORIGIN-DIGEST-CHECKSUM.
            origin = hashlib.sha256(os.fsencode(os.path.realpath(source.path))).hexdigest()[:8]
            stem, suffix = f"{_folder(source)}/{origin}-", ".tar.gz" if compress else ".tar"
            kept = glob.glob(f"{glob.escape(stem)}{source.digest}-*{suffix}")
            path = kept[0] if kept else _make(source, stem, suffix)
            checksum = path.removesuffix(suffix).rpartition("-")[2]
        return task._replace(pack=path, size=os.path.getsize(path), checksum=checksum)
    except OSError as error:
        raise EzpzError(
            f"cannot pack {source.path}: {error}",
            f"it must be readable, with {show_size(source.size)} free beside it",
        ) from None


def write_tarball(source: Source) -> str:
    """Write NAME.tar.gz in the current folder, with NAME as its top folder."""
    path = os.path.abspath(f"{source.name}.tar.gz")
    if source.is_tarball:
        raise EzpzError(f"{source.path} is a tarball already", "name a folder")
    if os.path.lexists(path) and not _is_ours(path):
        raise EzpzError(
            f"{path} exists, and ezpz did not make it", "move it, or go to another folder"
        )
    say(f"packing {source.name}, {show_size(source.size)}")
    entries = [e for e in source.entries if e.path != path and not e.name.startswith(INTERPRETER)]
    try:
        with replacing(path) as draft, gzip.open(draft, "wb", 1) as file:
            _write(source._replace(entries=entries), file, top=source.name)
    except OSError as error:
        raise EzpzError(f"cannot write {path}: {error}", "go to a folder with room") from None
    return path


def _is_ours(tarball: str) -> bool:
    """Tell whether we wrote it: gzip's header keeps the name that `replacing` gave the draft."""
    with contextlib.suppress(OSError), open(tarball, "rb") as file:
        return bool(re.match(rb"[^\0]*\.tar\.gz\.[0-9a-f]{8}\.new\0", file.read(300)[10:]))
    return False


def _folder(source: Source) -> str:
    """Make the folder for packs, if possible beside the source: a home seldom has the room."""
    name = f"{PACKS}{os.geteuid()}"
    try:
        folder = make_private(os.path.join(os.path.dirname(source.path), name))
    except OSError:
        os.makedirs(cache_folder(), exist_ok=True)
        folder = make_private(os.path.join(cache_folder(), name))
    hide_from_git(folder)
    remove_leftovers(folder)
    return folder


def _make(source: Source, stem: str, suffix: str) -> str:
    say(f"packing {source.name}, {show_size(source.size)}")
    for stale in glob.glob(f"{glob.escape(stem)}*"):
        if not stale.startswith(stem + source.digest):
            Path(stale).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="incoming-", dir=os.path.dirname(stem)) as work:
        draft = f"{work}/pack"
        with gzip.open(draft, "wb", 1) if suffix.endswith("gz") else open(draft, "wb") as file:
            _write(source, file)
        if read_source(source.path).digest != source.digest:
            raise EzpzError(
                f"{source.path} changed while it was being packed",
                "wait for whatever writes to it, and run the command again",
            )
        path = f"{stem}{source.digest}-{_checksum(draft)}{suffix}"
        os.replace(draft, path)
    return path


def _write(source: Source, file: Any, top: str = "tree") -> None:
    done, total, report = 0, source.size or 1, now_and_then(say)
    with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for entry in [Entry("", source.path, os.stat(source.path)), *source.entries]:
            member = _describe(entry, top)
            with open(entry.path, "rb") if member.isfile() else contextlib.nullcontext() as stream:
                archive.addfile(member, stream)
            done += member.size
            report(f"packed {done / total:.0%}")


def _describe(entry: Entry, top: str) -> tarfile.TarInfo:
    """Make a tar header. `gettarinfo` would ask the file system and user database again."""
    member = tarfile.TarInfo(f"{top}/{entry.name}")
    member.mode, member.mtime = entry.stat.st_mode & 0o777, int(entry.stat.st_mtime)
    if stat.S_ISDIR(entry.stat.st_mode):
        member.type, member.mode = tarfile.DIRTYPE, member.mode | 0o700
    elif stat.S_ISLNK(entry.stat.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry.path)
        inside = os.path.normpath(os.path.join(os.path.dirname(entry.name), member.linkname))
        if inside.partition("/")[0] == "..":  # this relative link would break in the copy
            folder = os.path.realpath(os.path.dirname(entry.path))
            member.linkname = os.path.normpath(os.path.join(folder, member.linkname))
    else:
        member.size = entry.stat.st_size
    return member


def _checksum(path: str) -> str:
    checksum = hashlib.sha256()
    for chunk in read_chunks(path):
        checksum.update(chunk)
    return checksum.hexdigest()
