"""The node checks on every host, even where some hosts keep the launcher from starting any."""

import math
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence

from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.records import JsonRecord, last
from ezpz.doctor.children import RemoteRun, findings_in, python_command
from ezpz.doctor.finding import ERROR, CheckContext, Finding
from ezpz.supervisor.child import Child, wait

MOST_AT_ONCE = 16


def check_nodes(hosts: Sequence[str], context: CheckContext, deadline: float) -> list[Finding]:
    """Check all hosts in one launch. Retry those that did not answer, in ever smaller groups."""
    latest: dict[str, RemoteRun] = {}
    groups = [hosts]
    while True:
        runs = [RemoteRun("checks.node", group, context) for group in groups]
        wait(runs, deadline)
        tried = {host: run for run in runs for host in run.hosts}
        latest |= tried
        again = [host for host, run in tried.items() if not _is_settled(run, host)]
        no_progress = len(groups) > 1 and len(again) == len(tried)
        if not again or no_progress or time.monotonic() + context.silence_limit > deadline:
            return [finding for host, run in latest.items() for finding in _results(run, host)]
        size = math.ceil(len(again) / MOST_AT_ONCE)
        groups = [again[start : start + size] for start in range(0, len(again), size)]


def _is_settled(run: RemoteRun, host: str) -> bool:
    """Tell whether a smaller group would teach nothing more about this host."""
    is_stuck = run.was_stopped and host in run.by_host
    return run.is_done(host) or is_stuck or len(run.hosts) == 1


def _results(run: RemoteRun, host: str) -> Iterator[Finding]:
    records = run.by_host.get(host, [])
    found = _findings(run, records, run.context) if records else [_no_start(run)]
    return (finding._replace(hosts=[host]) for finding in found)


def _findings(child: Child, records: list[JsonRecord], context: CheckContext) -> list[Finding]:
    """Return what the checks of one host found, and an error for a check that did not end."""
    if last(records, "done"):
        return findings_in(records)
    if child.was_stopped:
        message = "this check did not end in time; a file system or a name server may hang"
    else:
        message = ": ".join(["this check was killed or crashed", *child.other_lines[-1:]])
    check = last(records, "doing") or "python"
    return [*findings_in(records), Finding(check, ERROR, message, context.wait_longer)]


def _no_start(run: RemoteRun) -> Finding:
    context = run.context
    among = " (tried only as a group)" if len(run.hosts) > 1 else ""
    if any(sys.executable in line and "No such file" in line for line in run.other_lines):
        message = f"{sys.executable} does not exist there{among}"
        remedy = "ezpz launch --stage python -m ezpz.examples.test"
        return Finding("launcher", ERROR, message, remedy)
    if run.was_stopped:
        message = f"did not answer {context.launcher} within {context.silence_limit:.0f} s{among}"
        return Finding("launcher", ERROR, message, context.wait_longer)
    mpis = (name for name, launcher in LAUNCHERS.items() if launcher.mpi_libraries)
    other = next(name for name in mpis if name != context.launcher)
    remedy = shlex.join(["export", f"EZPZ_LAUNCHER={other if context.peers else 'local'}"])
    if os.environ.get("EZPZ_LAUNCHER"):
        remedy = "unset EZPZ_LAUNCHER"
    message = f"{context.launcher} started nothing{among}: {run.first_error()}".rstrip(": ")
    return Finding("launcher", ERROR, message, remedy)


def run_here(module: str, context: CheckContext, deadline: float) -> tuple[Child, list[Finding]]:
    """Run a module's checks in a child on this host, without a launcher."""
    child = Child(python_command(module, context))
    wait([child], deadline)
    return child, _findings(child, child.records, context)
