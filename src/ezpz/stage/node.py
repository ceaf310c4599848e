"""What one node does: look for its copy, or receive the pack and put a copy in place.

A copy is SCRATCH/ezpz-UID/DIGEST/NAME. The folder DIGEST appears by a rename, complete.
"""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ezpz.common.files import replacing
from ezpz.common.records import emit
from ezpz.errors import EzpzError
from ezpz.stage import transfer
from ezpz.stage.folders import discard, make_private, remove_leftovers
from ezpz.stage.progress import now_and_then
from ezpz.stage.relocate import relocate, walk_files

STATE = ".state"
CODE = (".py", ".pth", ".so")
BEAT = 1.0
ELSEWHERE = "free some space there, or name another node-local folder in EZPZ_SCRATCH or --dst"

_beat = now_and_then(lambda: emit(busy=True), BEAT)  # a silent node is taken for dead


class PackDamaged(EzpzError):
    pass


class Task(NamedTuple):
    copy: str
    link: str
    must_link: bool
    origins: dict[str, str]
    executable: bool  # the copy holds programs
    nodes: int = 0
    route: str = ""  # sbcast, mpi or read; empty to look only
    pack: str = ""
    size: int = 0
    checksum: str = ""
    token: str = ""  # names the folder in which the pack arrives
    mpi_libraries: Sequence[str] = ()  # the paths and names to try, for the route `mpi`

    @property
    def holder(self) -> str:
        return os.path.dirname(self.copy)

    @property
    def root(self) -> str:
        return os.path.dirname(self.holder)

    @property
    def arrival(self) -> str:
        return f"{self.root}/incoming-{self.token}/pack"


def main(task_as_json: str) -> None:
    """Do the task, and emit an `answer`. A failure is an answer too, with a `cause` and a `fix`."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that `finally` cleans up
    task = Task(*json.loads(task_as_json))
    try:
        os.makedirs(os.path.dirname(task.root), exist_ok=True)
        make_private(task.root)
        kept = _install_copy(task) if task.route else ""
        emit(answer={**_inspect(task), "kept": kept})
    # The exit status stays 0, or the launch would stop the other nodes before they answer.
    except EzpzError as error:
        emit(answer={"cause": error.cause, "fix": error.fix, "type": type(error).__name__})
    except OSError as error:
        cause = f"{error.filename or task.root}: {error.strerror}"
        emit(answer={"cause": cause, "fix": ELSEWHERE})


def _inspect(task: Task) -> dict[str, Any]:
    """Link the copy if it is there, and describe this node's scratch folder."""
    remove_leftovers(task.root)
    disk = os.statvfs(task.root)
    if task.executable and disk.f_flag & getattr(os, "ST_NOEXEC", 0):
        raise EzpzError(f"{task.root} is mounted noexec", "name another folder in EZPZ_SCRATCH")
    # Nodes that read the same random name here have the same folder.
    with contextlib.suppress(FileExistsError):
        os.symlink(os.urandom(8).hex(), f"{task.root}/.id")
    taken = os.path.lexists(task.link) and not _is_our_link(task.link)
    if taken and task.must_link:
        raise EzpzError(
            f"{task.link} exists, and ezpz did not make it", "remove it, or choose another --dst"
        )
    present = _is_whole(task)
    if present and task.link and not taken:
        with replacing(task.link) as temporary:
            os.symlink(task.copy, temporary)
    folder, free = os.readlink(f"{task.root}/.id"), disk.f_bavail * disk.f_frsize
    return {"present": present, "taken": taken, "folder": folder, "free": free}


def _is_our_link(link: str) -> bool:
    if not os.path.islink(link) or os.lstat(link).st_uid != os.geteuid():
        return False
    return os.readlink(link).split("/")[-3:-2] == [f"ezpz-{os.geteuid()}"]


def _is_whole(task: Task) -> bool:
    """Tell whether the copy is as it was made. A cleaner or a program may have changed it."""
    return _is_as_made(*_states(task))


def _is_as_made(made: dict[str, str] | None, now: dict[str, str]) -> bool:
    if made and "/bin/python" in made:  # packages keep caches beside their code
        now = {name: each for name, each in now.items() if name in made or name.endswith(CODE)}
    return made == now


def _states(task: Task) -> tuple[dict[str, str] | None, dict[str, str]]:
    """Return the copy's files as they were made, if that is known, and as they are."""
    try:
        with open(f"{task.holder}/{STATE}") as file:
            made, now = json.load(file), _state(task.copy)
    except (OSError, ValueError):
        return None, {}
    return made, now


def _state(tree: str) -> dict[str, str]:
    """Stamp each file, but for ezpz's records in a venv, which a set-up may write again."""
    records = (f"{tree}/.ezpz-venv", f"{tree}/.ezpz-sync/")
    found = ((path, os.lstat(path)) for path in walk_files(tree) if not path.startswith(records))
    return {path.removeprefix(tree): f"{it.st_size} {it.st_ctime_ns}" for path, it in found}


def _clear_the_place(task: Task) -> str:
    """Remove a copy that is not whole. If it has been written to, move it, and say where."""
    made, now = _states(task)
    if not os.path.exists(task.holder) or _is_as_made(made, now):
        return ""
    if made is not None and now.items() <= made.items():
        discard(task.holder)
        return ""
    kept = f"{task.holder}-changed-{task.token}"
    with contextlib.suppress(FileNotFoundError):  # another launch has moved it
        os.rename(task.holder, kept)
        return kept
    return ""


def _install_copy(task: Task) -> str:
    """Put a new copy in place. Return where an earlier one is kept, if one is."""
    work = os.path.dirname(task.arrival)
    os.mkdir(work)
    try:
        emit(ready_in_step=f"{os.environ.get('SLURM_JOB_ID')}.{os.environ.get('SLURM_STEP_ID')}")
        _receive(task)
        holder = f"{work}/holder"
        tree = f"{holder}/{os.path.basename(task.copy)}"
        os.mkdir(holder)
        os.rename(_unpack(task.arrival, f"{work}/unpacked"), tree)
        relocate(tree, task.copy, task.origins)
        with open(f"{holder}/{STATE}", "w") as file:
            json.dump(_state(tree), file)
        kept = _clear_the_place(task)
        try:
            os.rename(holder, task.holder)
        except OSError:
            if not _is_whole(task):  # another launch may have made the copy by now
                raise
        return kept
    finally:
        discard(work)


def _receive(task: Task) -> None:
    import hashlib

    checksum = hashlib.sha256()
    for chunk in _arriving(task):
        checksum.update(chunk)
        _beat()
    if checksum.hexdigest() != task.checksum:
        raise PackDamaged(
            "the pack that arrived does not have its checksum", "run the command again"
        )


def _arriving(task: Task) -> Iterator[bytes]:
    if task.route == "sbcast":
        yield from transfer.follow_chunks(task.arrival, task.size)
        return
    chunks = transfer.read_chunks(task.pack)
    if task.route == "mpi":
        chunks = transfer.broadcast_chunks(task.pack, task.size, task.mpi_libraries, task.nodes)
    try:
        with open(task.arrival, "wb") as file:
            for chunk in chunks:
                file.write(chunk)
                yield chunk
    except OSError:
        for _ in chunks:  # read on, or the broadcast would block the other nodes
            yield b""
        raise


def _unpack(pack: str, folder: str) -> str:
    """Unpack into `folder`. Return the archive's one top folder, or else `folder`."""
    import subprocess

    os.mkdir(folder)
    command = ["tar", "-xf", pack, "-C", folder, "--no-same-owner"]
    tar = subprocess.Popen(command, stderr=subprocess.PIPE, errors="replace")
    try:
        while tar.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                complaints = tar.communicate(timeout=BEAT)[1]
            _beat()
    finally:
        tar.kill()
        tar.wait()
    if tar.returncode:
        cause = complaints.strip().partition("\n")[0] or f"tar ended with status {tar.returncode}"
        full = "space" in complaints or "quota" in complaints or "Wrote only" in complaints
        raise EzpzError(cause, ELSEWHERE if full else "check the tarball with tar -tf")
    tops = [f"{folder}/{name}" for name in os.listdir(folder)]
    is_wrapped = len(tops) == 1 and os.path.isdir(tops[0]) and not os.path.islink(tops[0])
    return tops[0] if is_wrapped else folder
