"""Finds out whether a rank, one of its threads or a child is writing files, other than logs.

This is a guess, so it only ever delays a signal. It looks only once a job is about to be ended,
and in a thread, since the file system may be the very thing that hangs.
"""

import _thread
import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ezpz.agent.family import Family
from ezpz.agent.link import NEVER
from ezpz.agent.rank import Rank
from ezpz.common.processes import Process, read_proc, read_process

LOOK_EVERY = 0.5
# More than this many bytes from one look to the next are no log.
BULK = 32 << 10
# A save may rest for so long: while its rank waits for others, between two files, and within one.
IN_A_WAIT, BETWEEN_FILES, WITHIN_A_FILE = 5.0, 15.0, 60.0
# Slow lines of text that are not plainly a log may still be one, and so never end.
BENEFIT_OF_THE_DOUBT = 120.0
_NO_FILES = r"/(?:dev/(?!shm/)|proc/|sys/|memfd:)|.* \(deleted\)$|[^/]"
_LOG_NAME = re.compile(r"(?i)\.(?:log|out|err|wandb|lock|pid)(?:\.\d+)?$|tfevents|^log(?:\.txt)?$")
_TABLE_NAME = re.compile(r"(?i)\.(?:txt|csv|tsv|jsonl)$|(?<![a-z])log(?![a-z])")
_SAVE_NAME = re.compile(r"(?i)ckpt|checkpoint|model|weight|save|state|result|predict")
_SHARED_NAME = re.compile(r"^/dev/shm/|\.mdb$|-(?:wal|shm|journal|lock)$")
_BINARY = re.compile(rb"[\x00-\x07\x0e-\x1a]")


class Saver(NamedTuple):
    rank: int
    what: str  # follows the word "which"


class _Written(NamedTuple):
    """The kernel's counts of a process's bytes, with those of the children it has waited for."""

    anywhere: int = 0  # pipes and sockets too
    to_disk: int = 0  # in whole pages, and not on every file system

    def to_files_since(self, before: "_Written") -> int:
        anywhere, to_disk = self.anywhere - before.anywhere, self.to_disk - before.to_disk
        return max(min(anywhere, to_disk), to_disk // 64)  # the second is for mapped files


class _OpenFile(NamedTuple):
    descriptor: int
    path: str
    flags: int
    link: str  # in /proc


class Writers:
    def __init__(self, family: Family, ranks: Sequence[Rank]) -> None:
        self._family, self._ranks = family, ranks
        self.watched_since = NEVER
        self._earlier: list[dict[int, _Written]] = [{}, {}]  # the ranks' counts, before the watch
        self._written: dict[int, _Written] = {}
        self._found: dict[int, tuple[float, Rank, str]] = {}  # by process: when it wrote what
        self._sizes: dict[str, int] = {}
        self._logs: set[str] = set()
        self._at_first_look: set[str] | None = None  # the open files
        self._inherited: set[str] = set()  # from the launch, such as a job script's lock
        self._looked_at = 0.0
        self.active_at = -NEVER  # when a process last wrote anything, or had a file open for that

    @property
    def is_unknown(self) -> bool:
        """True until the first look is over, and for a while if the file system holds one up."""
        now, since = time.monotonic(), self._looked_at or self.watched_since
        is_late = not self._looked_at or now > since + IN_A_WAIT
        return is_late and since <= now < since + WITHIN_A_FILE

    def current(self) -> Saver | None:
        for seen, rank, path in self._found.values():
            if time.monotonic() < seen + (IN_A_WAIT if rank.reporter.is_waiting else BETWEEN_FILES):
                return Saver(rank.number, f"writes {path}")
        return None

    def note_counts(self) -> None:
        """Note the ranks' counts, so that the first look can tell what they wrote of late."""
        if self.watched_since == NEVER:
            pids = (pid for rank in self._ranks for pid in {rank.pid, *rank.reporter.probe.pids})
            self._earlier = [self._earlier[1], {pid: _read_written(pid) for pid in pids if pid}]

    def watch(self) -> None:
        if self.watched_since == NEVER:
            self.watched_since = time.monotonic()
            self._written = self._earlier[1] | self._earlier[0]
            try:
                _thread.start_new_thread(self._run, ())
            except RuntimeError:  # a limit on threads
                self.watched_since = -NEVER

    def _run(self) -> None:
        self._inherited = {file.path for file in _open_for_writing(os.getpid())}
        while True:
            with contextlib.suppress(Exception):  # a failure here must not hold the job for ever
                self._look()
            self._looked_at = time.monotonic()
            time.sleep(LOOK_EVERY)

    def _look(self) -> None:
        members = self._family.members()
        files = {each.pid: list(_open_for_writing(each.pid)) for each in members}
        if self._at_first_look is None:
            self._at_first_look = {file.path for each in files.values() for file in each}
        before, self._written = self._written, {pid: _read_written(pid) for pid in files}
        for process in members:
            self._logs.update(self._logs_among(process, files[process.pid]))
        paths = {file.path for each in files.values() for file in each} | self._logs
        growth = {path: self._growth(path) for path in paths - self._inherited}
        logged = sum(growth.get(path, 0) for path in self._logs)
        found = {pid: each for pid, each in self._found.items() if pid in files}
        for process in members:
            rank = next((each for each in self._ranks if each.pid == process.group), self._ranks[0])
            others = [f for f in files[process.pid] if f.path in growth.keys() - self._logs]
            saved = [f.path for f in others if self._is_saved(f, growth[f.path], process, rank)]
            written = self._written[process.pid].to_files_since(before.get(process.pid, _Written()))
            if saved or written >= BULK + 2 * logged:
                found[process.pid] = (time.monotonic(), rank, saved[0] if saved else "files")
        self._found = found
        has_written = any(self._written[pid] != before.get(pid, _Written()) for pid in files)
        if has_written or growth.keys() - self._logs:
            self.active_at = time.monotonic()

    def _logs_among(self, process: Process, files: list[_OpenFile]) -> Iterator[str]:
        """Yield the files that are logs however fast they grow: by name, or as output."""
        prints = any(process.pid in (rank.pid, *rank.reporter.probe.pids) for rank in self._ranks)
        for descriptor, path, _, _ in files:
            is_output = descriptor == 2 or (descriptor == 1 and prints) or process.name == "tee"
            if is_output or _LOG_NAME.search(os.path.basename(path)):
                yield path

    def _growth(self, path: str) -> int:
        with contextlib.suppress(OSError):
            size = os.stat(path).st_size
            before, self._sizes[path] = self._sizes.get(path, size), size
            return max(size - before, 0)
        return 0

    def _is_saved(self, file: _OpenFile, growth: int, process: Process, rank: Rank) -> bool:
        """Tell a save from a log, a database or a lock, which grow slowly and stay open."""
        with contextlib.suppress(OSError):
            about = os.stat(file.link)
            if not stat.S_ISREG(about.st_mode):
                return False
            if growth >= BULK:
                return True
            if _is_shared(file, about.st_size) or self._is_slow_log(file, about.st_size):
                return False
            rests = time.time() - about.st_mtime < WITHIN_A_FILE and not rank.reporter.is_waiting
            return bool(growth) or rests or _waits_for_a_disk(process.pid)
        return False

    def _is_slow_log(self, file: _OpenFile, size: int) -> bool:
        name, appends = os.path.basename(file.path), file.flags & os.O_APPEND
        is_new = file.path not in (self._at_first_look or ()) and not appends
        looks_so = appends or file.descriptor == 1 or _TABLE_NAME.search(name)
        is_plain = looks_so and not is_new and not _SAVE_NAME.search(name)
        is_late = time.monotonic() > self.watched_since + BENEFIT_OF_THE_DOUBT
        # A buffer may still hold all that was written.
        return bool(is_plain or is_late) and (not size or _ends_in_lines(file, size))


def _open_for_writing(pid: int) -> Iterator[_OpenFile]:
    folder, names = f"/proc/{pid}/fd", list[str]()
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
    for name in names:
        with contextlib.suppress(OSError):
            if not re.match(_NO_FILES, path := os.readlink(f"{folder}/{name}")):
                found = re.search(r"flags:\s*(\d+)", read_proc(pid, f"fdinfo/{name}"))
                if found and (flags := int(found[1], 8)) & (os.O_WRONLY | os.O_RDWR):
                    yield _OpenFile(int(name), path, flags, f"{folder}/{name}")


def _read_written(pid: int) -> _Written:
    counts = re.findall(r"(?m)^(?:wchar|write_bytes): (\d+)", read_proc(pid, "io"))
    return _Written(*map(int, counts))


def _is_shared(file: _OpenFile, size: int) -> bool:
    """Tell a lock, shared memory or a database from HDF5, zip and other read-write saves."""
    if file.flags & os.O_WRONLY:
        return False
    with open(file.link, "rb", buffering=0) as opened:
        return not size or bool(_SHARED_NAME.search(file.path)) or opened.read(6) == b"SQLite"


def _ends_in_lines(file: _OpenFile, size: int) -> bool:
    with open(file.link, "rb", buffering=0) as opened:
        end = os.pread(opened.fileno(), 4096, max(size - 4096, 0))
    return (b"\n" in end or b"\r" in end) and not _BINARY.search(end)


def _waits_for_a_disk(pid: int) -> bool:
    threads = map(read_process, map(int, os.listdir(f"/proc/{pid}/task")))
    return any(thread and thread.state == "D" for thread in threads)
