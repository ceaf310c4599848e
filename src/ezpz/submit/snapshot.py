"""Copying the code that a job is to run, and removing the copies that no job needs."""

import contextlib
import functools
import glob
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ezpz.as_submitted.ezpz_snapshot.files import CHANGED, INDEX, OWN, Submitted, stamp
from ezpz.common import messages
from ezpz.common.files import read_text, read_whole, write_atomically
from ezpz.errors import EzpzError
from ezpz.plan import code_files
from ezpz.plan.code import is_dirty, read_commit
from ezpz.plan.code_snapshot import ORIGIN, STAND_IN, CodeSnapshot, is_shell_script, read_snapshot
from ezpz.store.records import MALFORMED
from ezpz.store.submission import JOBS
from ezpz.submit.command import is_shell
from ezpz.submit.request import Request

SUFFIX = ".code"
MOST_BYTES = 200 << 20
GIT_TIMEOUT = 3.0  # every submission waits for it
WRITERS = 8  # a shared file system is slow for each file, and not for many at once
# A file this young could change again within one tick of its file system's clock.
YOUNG_NS = 2_000_000_000
_WRITES = re.compile(
    r"\b(sed|cp|mv|ln|git|envsubst|yq|jq|patch|rsync|perl|make|protoc|tar|unzip|wget|curl)\s"
    r"|(\b(ba|z)?sh\s+|\./)\S+\.sh\b"  # another script
    r"|(>|\btee\s)(?!>|\s*(&|/dev/|\S*\.(log|out|err|txt|csv)\b))"  # into a file that is no log
)


def write_snapshot(folder: str, request: Request, is_kept: bool) -> None:
    commands = [list(command) for command in request.trials or (request.command,)]
    lines = read_text(request.command[0]) if request.sweep else ""
    variables = [*map("=".join, request.variables.items()), *re.findall(r"\w+=\S+", lines)]
    root = code_files.find_root()
    os.mkdir(folder, 0o700)
    with ThreadPoolExecutor(WRITERS) as pool:
        commit = pool.submit(read_commit, root, GIT_TIMEOUT)
        dirty = pool.submit(is_dirty, root, GIT_TIMEOUT)
        found = code_files.list_code([variables, *commands])
        sweep_file = [os.path.abspath(request.command[0])] if request.sweep else []
        files, uncopied = _within_limits(
            list(dict.fromkeys([*sweep_file, *found.files])), sweep_file
        )
        names = [_name_in_copy(file, root) for file in files]
        for inner in {os.path.dirname(name) for name in names}:
            os.makedirs(os.path.join(folder, inner), exist_ok=True)
        before = max({*glob.glob(f"{JOBS}/*{SUFFIX}")} - {os.path.relpath(folder)}, default=folder)
        copies, earlier = ([f"{each}/{name}" for name in names] for each in (folder, before))
        stamps = list(pool.map(_copy, files, copies, earlier))
    uncopied += found.unsearched
    state = commit.result(), dirty.result() if commit.result() else None
    snapshot = CodeSnapshot(folder, root, *state, tuple(uncopied), is_kept)
    index = {file: (name, was) for file, name, was in zip(files, names, stamps, strict=True) if was}
    real = functools.cache(os.path.realpath)  # once for each folder
    for file, entry in list(index.items()):
        inside = os.path.join(real(os.path.dirname(file)), os.path.basename(file))
        index.setdefault(real(file) if os.path.islink(file) else inside, entry)
    snapshot.write_index(((file, *index[file]) for file in index), any(map(_may_write, commands)))
    Path(folder, ORIGIN).write_text(snapshot.as_text())
    if uncopied:
        messages.warn(
            f"the project is too large to copy whole, from {os.path.relpath(uncopied[0])} on; "
            "the job will not start if you edit a module of that part while it waits"
        )


def _may_write(command: list[str]) -> bool:
    """Tell whether this is a shell script that may itself change code, as with `sed -i`."""
    if not is_shell(command):
        return False
    scripts = map(read_text, filter(is_shell_script, command))
    text = "\n".join([*(word for word in command if " " in word), *scripts])
    return bool(_WRITES.search(re.sub(r"(?m)^\s*#.*", "", text)))


def _within_limits(files: list[str], needed: list[str]) -> tuple[list[str], list[str]]:
    """Return the files to copy, and the programs that are left. Any other large file is data."""
    copied, left, room = list[str](), list[str](), MOST_BYTES
    for file in filter(os.path.isfile, files):
        size = os.path.getsize(file)
        fits = size <= min(room, code_files.LARGEST_FILE) and len(copied) < code_files.MOST_FILES
        if fits or file in needed:
            copied.append(file)
            room -= size
        elif file.endswith(code_files.PROGRAMS):
            left.append(file)
    return copied, left


def _name_in_copy(file: str, root: str) -> str:
    inside = root.rstrip(os.sep) + os.sep
    return file.removeprefix(inside) if file.startswith(inside) else f"{OWN}/outside{file}"


def _copy(file: str, copy: str, earlier: str) -> str:
    """Copy a file, and return its stamp, which is empty if the file cannot be read."""
    try:
        with open(file, "rb") as source:
            status, content = os.fstat(source.fileno()), source.read()
    except OSError:
        return ""
    mode = status.st_mode & 0o700 | 0o400
    if not _share(earlier, copy, content, (os.getuid(), mode, status.st_mtime_ns)):
        with open(os.open(copy, os.O_WRONLY | os.O_CREAT, mode), "wb", buffering=0) as target:
            target.write(content)
            os.utime(target.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
    return "young" if status.st_ctime_ns > time.time_ns() - YOUNG_NS else stamp(status)


def _share(earlier: str, copy: str, content: bytes, about: tuple[int, int, int]) -> bool:
    """Link to the last snapshot's copy, if its content, owner, mode and time are the same."""
    with contextlib.suppress(OSError):
        was = os.stat(earlier)
        is_alike = (was.st_uid, was.st_mode & 0o777, was.st_mtime_ns) == about
        if is_alike and Path(earlier).read_bytes() == content:
            os.link(earlier, copy)
            return True
    return False


def repeat_snapshot(earlier: str, folder: str) -> None:
    """Give a rerun its own snapshot, of links to the earlier one's files."""

    def link(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:  # AFS has no hard links between folders
            shutil.copy2(file, copy)

    def of_its_jobs(inside: str, names: list[str]) -> list[str]:
        is_own = inside == os.path.join(earlier, OWN)
        return [name for name in names if is_own and name.startswith((CHANGED, STAND_IN))]

    try:
        snapshot = read_snapshot(earlier)._replace(folder=folder, is_kept=False)
        shutil.copytree(earlier, folder, copy_function=link, ignore=of_its_jobs)
        for name, _ in Submitted(folder).files.values():
            os.stat(f"{folder}/{name}")  # the job would run today's file in place of a lost one
        # The index's time says from when on a file that a job writes is a result.
        write_atomically(f"{folder}/{OWN}/{INDEX}", read_whole(f"{earlier}/{OWN}/{INDEX}"))
        write_atomically(f"{folder}/{ORIGIN}", snapshot.as_text())
    except (OSError, *MALFORMED) as error:
        raise EzpzError(
            f"cannot use the copy of the code in {earlier}: {error!s:.200}",
            "add --live, to run the files as they are now",
        ) from None


def remove_stand_ins(folder: str) -> None:
    """Remove the old scripts that its jobs have put beside edited ones."""
    for record in Path(folder, OWN).glob(f"{STAND_IN}*"):
        with contextlib.suppress(OSError):
            Path(os.readlink(record)).unlink(missing_ok=True)
            record.unlink()


def remove_snapshot(folder: str) -> None:
    """Remove it, unless it was asked for by name, or is not one of ours."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if not read_snapshot(os.path.abspath(folder)).is_kept:
            remove_stand_ins(folder)
            shutil.rmtree(folder)
