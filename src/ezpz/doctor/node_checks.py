"""The node checks on every host, even where some hosts keep the launcher from starting any."""

import math
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence

from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.records import last
from ezpz.doctor.children import RemoteRun, findings_in, python_command
from ezpz.doctor.finding import ERROR, CheckContext, Finding
from ezpz.supervisor.child import Child, wait

MOST_AT_ONCE = 16


def check_nodes(hosts: Sequence[str], context: CheckContext, deadline: float) -> Iterator[Finding]:
    """Check all hosts in one launch. Retry those that did not answer, in ever smaller groups."""
    groups = [hosts]
    while True:
        runs = [RemoteRun("checks.node", group, context) for group in groups]
        wait(runs, deadline)
        again: dict[str, RemoteRun] = {}
        for run in runs:
            for host in run.hosts:
                is_stuck = run.was_stopped and host in run.by_host
                if run.is_done(host) or is_stuck or len(run.hosts) == 1:
                    yield from _results(run, host)
                else:
                    again[host] = run
        no_progress = len(groups) > 1 and len(again) == sum(map(len, groups))
        if not again or no_progress or time.monotonic() + context.silence_limit > deadline:
            for host, run in again.items():
                yield from _results(run, host)
            return
        rest, size = list(again), math.ceil(len(again) / MOST_AT_ONCE)
        groups = [rest[start : start + size] for start in range(0, len(rest), size)]


def _results(run: RemoteRun, host: str) -> Iterator[Finding]:
    records = run.by_host.get(host, [])
    found = findings_in(records)
    if records and not run.is_done(host):
        found.append(unfinished(run, last(records, "doing"), run.context))
    elif not records:
        found.append(_no_start(run))
    return (finding._replace(hosts=[host]) for finding in found)


def unfinished(child: Child, check: str, context: CheckContext) -> Finding:
    if child.was_stopped:
        message = "this check did not end in time; a file system or a name server may hang"
    else:
        message = ": ".join(["this check was killed or crashed", *child.other_lines[-1:]])
    return Finding(check, ERROR, message, context.wait_longer)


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
    found = findings_in(child.records)
    if not last(child.records, "done"):
        found.append(unfinished(child, last(child.records, "doing") or "python", context))
    return child, found
