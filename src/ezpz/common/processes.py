"""Signalling processes, and reading about them in /proc. Without /proc, the readers find none."""

import contextlib
import os
import resource
import signal
from collections.abc import Iterator
from typing import NamedTuple

# Programs that close every possible descriptor would take minutes under a limit of a billion.
MOST_OPEN_FILES = 1 << 20


class Process(NamedTuple):
    pid: int
    name: str
    state: str  # as `ps` shows it: R, S, D, T or Z
    parent: int
    group: int
    has_terminal: bool


def send_signal(pid: int, number: int) -> bool:
    """Signal a process, or a process group if `pid` is negative. False if it is gone."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def raise_open_files_limit(wanted: int = MOST_OPEN_FILES) -> int:
    """Raise the soft limit towards `wanted`, and return it. Slurm's jobs often get 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    wanted = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    while wanted > soft:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
        except (ValueError, OSError):  # macOS has a lower limit than the one it reports
            wanted //= 2
    return soft


def read_process(pid: int) -> Process | None:
    # The name stands in brackets, and may itself hold brackets and spaces.
    name, _, rest = read_proc(pid, "stat").partition("(")[2].rpartition(")")
    if not rest:
        return None
    state, parent, group, _session, terminal, *_ = rest.split()
    return Process(pid, name, state, int(parent), int(group), has_terminal=terminal != "0")


def all_pids() -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, filter(str.isdecimal, os.listdir("/proc"))))
    return []


def all_processes() -> list[Process]:
    return list(filter(None, map(read_process, all_pids())))


def descendants(roots: set[int], among: list[Process]) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in among:
        children.setdefault(process.parent, []).append(process)
    found = [child for root in roots for child in children.pop(root, ())]
    for process in found:
        found += children.pop(process.pid, ())
    return found


def lineage(pid: int) -> Iterator[Process]:
    """Yield a process, then its parent, and so on."""
    while pid > 0 and (process := read_process(pid)):
        yield process
        pid = process.parent


def environ_of(pid: int) -> dict[str, str] | None:
    """Return the environment that a process started with, or None if it cannot be read."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return None
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def command_of(pid: int) -> list[str]:
    text = read_proc(pid, "cmdline")
    return text.removesuffix("\0").split("\0") if text else []


def own_processes() -> Iterator[tuple[int, dict[str, str]]]:
    """Yield this user's other processes, each with the environment that it started with."""
    for pid in all_pids():
        with contextlib.suppress(OSError):
            is_own = pid != os.getpid() and os.stat(f"/proc/{pid}").st_uid == os.getuid()
            if is_own and (environ := environ_of(pid)):
                yield pid, environ


def read_proc(pid: int, name: str) -> str:
    return read_kernel_file(f"/proc/{pid}/{name}")


def read_kernel_file(path: str) -> str:
    """Return the text of a file in /proc or /sys, or nothing if it cannot be read."""
    # Each agent does this many times a second, and a file object would ask twice for the size.
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.fsdecode(b"".join(iter(lambda: os.read(descriptor, 1 << 16), b"")))
        finally:
            os.close(descriptor)
    return ""
