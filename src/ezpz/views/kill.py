"""Ending this user's processes that ezpz launched."""

import contextlib
import json
import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ezpz.cluster.inherited import is_from_another_job
from ezpz.common.layout import ENTRY, PACKAGE_PARENT
from ezpz.common.messages import show
from ezpz.common.processes import command_of, lineage, own_processes, read_process, send_signal
from ezpz.common.records import emit, last
from ezpz.common.secrets import show_command
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.protocol.config import RUN_COMMAND, RUN_DIR
from ezpz.store.launch import Launch
from ezpz.supervisor.on_nodes import module_command, plan_for_each_node, run_on_nodes

SILENCE_LIMIT = 60


class Selection(NamedTuple):
    """Which processes to end. Each field that is set narrows the choice."""

    job: str
    run: str
    pattern: str
    folder: str  # in or below which it was launched


def read_signal(name: str) -> int:
    try:
        if name.isdecimal():
            return signal.Signals(int(name))
        return signal.Signals["SIG" + name.upper().removeprefix("SIG")]
    except (KeyError, ValueError):
        raise EzpzError(f"there is no signal {name!r}", "use one like TERM, KILL or USR1") from None


def select_processes(selection: Selection) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each process with its environment. This process's own launch, if any, is spared."""
    if not os.path.isdir("/proc/self"):
        raise EzpzError("ezpz kill needs Linux's /proc", "end the launch with Ctrl-C")
    ours, spared = os.environ.get(RUN_DIR), {parent.pid for parent in lineage(os.getppid())}
    for pid, environ in own_processes():
        if not environ.get(RUN_COMMAND) or pid in spared or environ.get(RUN_DIR, "") == ours:
            continue
        if is_from_another_job(environ):  # a rank queued its job, and it only inherited the names
            continue
        if selection.job and environ.get("EZPZ_JOB_ID") != selection.job:
            continue
        if selection.run and os.path.realpath(environ.get(RUN_DIR, "/")) != selection.run:
            continue
        if _has_words(f"{environ[RUN_COMMAND]}\n{_command(pid)}", selection.pattern):
            yield pid, environ


def _has_words(command: str, words: str) -> bool:
    """Match whole words and whole parts of a path: train.py is not in pretrain.py."""
    return not words or bool(re.search(rf"(?<![\w.-]){re.escape(words)}(?![\w.-])", command))


def _launched_in(run: str, pid: int) -> Path:
    """Return the launch's folder, from its record first, since a rank may have left it."""
    try:
        return Path(Launch(Path(run)).info.directory)
    except EzpzError:
        return Path(os.path.realpath(f"/proc/{pid}/cwd"))


def _command(pid: int) -> str:
    words = command_of(pid)
    # An agent's arguments are encoded, and would match a short pattern by chance.
    is_ours = any(word.endswith(ENTRY.removeprefix(PACKAGE_PARENT)) for word in words)
    return "" if is_ours else show_command(words)


def _supervisor_of(pid: int, run: str) -> int | None:
    """Return the supervisor's id, if `pid` is the launcher that it started."""
    with contextlib.suppress(EzpzError):
        process, supervisor = read_process(pid), Launch(Path(run)).info.supervisor
        if process and supervisor == (os.uname().nodename, process.parent):
            return process.parent
    return None


def kill_here(selection: Selection, number: int, dry_run: bool) -> list[str]:
    """Signal the selected processes on this host, and return lines that say what was done."""
    launches: dict[tuple[str, str], list[int]] = {}
    for pid, environ in select_processes(selection):
        launches.setdefault((environ.get(RUN_DIR, ""), environ[RUN_COMMAND]), []).append(pid)
    found: dict[str, list[int]] = {}
    spared = []
    for (run, command), pids in launches.items():
        if not (folder := _launched_in(run, pids[0])).is_relative_to(selection.folder or "/"):
            spared.append(f"left alone, as it was launched in {folder}: {command}")
            continue
        # A supervisor ends its ranks gracefully, where srun would kill them; and it must not retry.
        if supervisors := [parent for pid in pids if (parent := _supervisor_of(pid, run))]:
            pids = supervisors + pids if number == signal.SIGKILL else supervisors
        found.setdefault(command, []).extend(
            pid for pid in pids if dry_run or send_signal(pid, number)
        )
    host, name = os.uname().nodename, signal.Signals(number).name
    verb = "would send" if dry_run else "sent"
    lines = [
        f"{host}: {verb} {name} to {' '.join(map(str, pids))} of: {command}"
        for command, pids in found.items()
    ]
    return (lines or [f"{host}: nothing to end"]) + [f"{host}: {text}" for text in spared]


def kill_everywhere(selection: Selection, number: int, dry_run: bool, hostfile: str) -> None:
    """Run `kill_here` on each of the job's nodes, or of the file's, and print what it did."""
    plan = plan_for_each_node(hostfile, allow_in_rank=True)
    command = module_command(__name__, json.dumps([selection, number, dry_run]))
    pin_hosts = bool(hostfile) or len(plan.hosts) > 1
    run = run_on_nodes(command, plan.hosts, plan.launcher, SILENCE_LIMIT, pin_hosts)
    for host in filter(run.by_host.__contains__, plan.hosts):
        show(*last(run.by_host[host], "lines"))
    if silent := [host for host in plan.hosts if host not in run.by_host]:
        raise EzpzError(
            f"cannot reach {listing(silent)}: {run.explain_silence()}",
            "leave a dead node out with --hostfile",
        )


def main(arguments_as_json: str) -> None:
    """Do one node's part of `kill_everywhere`."""
    selection, number, dry_run = json.loads(arguments_as_json)
    emit(lines=kill_here(Selection(*selection), number, dry_run))
