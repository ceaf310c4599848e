"""What /proc says about a process and its parents. Without /proc, nothing is known."""

import os
from collections.abc import Iterator


def environ_of(pid: int | str) -> dict[str, str] | None:
    """The environment that a process started with, or None if it cannot be read."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return None
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def lineage(pid: int) -> Iterator[tuple[str, dict[str, str] | None]]:
    """The name and environment of a process, then of its parent, and so on."""
    while pid > 0 and (stat := process_stat(pid)):
        name, fields = stat
        yield name, environ_of(pid)
        pid = int(fields[1])


def is_slurm_task_without_terminal() -> bool:
    """Goes by the process that Slurm started, as `setsid` takes a descendant's terminal away."""
    task = os.environ.get("SLURM_TASK_PID", "")
    pid = int(task) if task.isdecimal() else os.getpid()
    stat = process_stat(pid)
    if not stat or stat[1][4] != "0":
        return False
    return any(name.startswith("slurmstepd") for name, _ in lineage(pid))


def process_stat(pid: int) -> tuple[str, list[str]] | None:
    """A process's name, then its state, parent, group, session, terminal and so on."""
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            name, _, fields = file.read().partition("(")[2].rpartition(")")
    except OSError:
        return None
    return name, fields.split()
