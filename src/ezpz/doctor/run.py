"""The doctor's steps: the launch host, then every node, then an all-reduce among healthy nodes."""

import contextlib
import os
import shlex
import socket
import tempfile
import time
from collections.abc import Iterable, Sequence

from ezpz.common import messages
from ezpz.common.records import last
from ezpz.common.text import count
from ezpz.doctor.compare import merge, odd_nodes
from ezpz.doctor.finding import ERROR, OK, CheckContext, Finding
from ezpz.doctor.node_checks import check_nodes, run_here
from ezpz.doctor.rendezvous_check import check_all_reduce
from ezpz.errors import EzpzError
from ezpz.plan.checks import check_started_once
from ezpz.supervisor.child import STOP_SECONDS


def run_doctor(timeout: float) -> tuple[list[Finding], list[str]]:
    try:
        check_started_once("ezpz doctor")
    except EzpzError as error:
        raise EzpzError(error.cause, "run `ezpz doctor` by itself: it reaches every node") from None
    deadline = time.monotonic() + timeout - 2 * STOP_SECONDS
    try:
        context = CheckContext(timeout, os.getcwd())
    except FileNotFoundError:
        raise EzpzError("the current folder has been removed", "cd to another one") from None
    child, found = run_here("checks.job", context, time.monotonic() + timeout / 2)
    context = CheckContext(*(last(child.records, "context") or context))
    hosts = last(child.records, "hosts") or [socket.gethostname()]
    if context.remote:
        messages.info(f"checking {count(len(hosts), 'node')}, for at most {timeout:g} s")
    if context.launcher:
        with contextlib.ExitStack() as stack:
            # If the space check hung, so would writing in the working folder from here.
            if context.remote and not child.was_stopped:
                context = context._replace(marker=_marker(context.folder, stack))
            found += _check_job_nodes(hosts, context, last(child.records, "line"), deadline)
    if not any(finding.name == "python" and finding.hosts for finding in found):
        login = context.login or context.remote
        here = context._replace(marker="", peers=(), gpus=0, remote=False, login=login)
        found += run_here("checks.node", here, deadline)[1]
    return _avoid_bad_nodes(merge(found), hosts, last(child.records, "hosts_path")), hosts


def _marker(folder: str, stack: contextlib.ExitStack) -> str:
    """Return a file by which nodes learn whether they share this folder, if one can be made."""
    with contextlib.suppress(OSError):
        return stack.enter_context(tempfile.NamedTemporaryFile(prefix=".ezpz-", dir=folder)).name
    return ""


def _check_job_nodes(
    hosts: list[str], context: CheckContext, line: str, deadline: float
) -> list[Finding]:
    found = check_nodes(hosts, context, deadline)
    found += odd_nodes(found)
    found += [Finding("launcher", OK, f"a trial start works: {line}", hosts=[h]) for h in hosts]
    healthy = _without(hosts, (f for f in found if f.status == ERROR))
    if context.remote and healthy:
        if len(healthy) < len(hosts):
            os.environ.pop("WORLD_SIZE", None)
        if healthy[0] != hosts[0]:
            os.environ.pop("MASTER_ADDR", None)  # it names a host that is left out
        found += check_all_reduce(healthy, context, deadline)
    return found


def _without(hosts: Sequence[str], findings: Iterable[Finding]) -> list[str]:
    bad = {host for finding in findings for host in finding.hosts}
    return [host for host in hosts if host not in bad]


def _is_nodes_fault(finding: Finding, hosts: int) -> bool:
    """Tell whether to blame the node: not if most have the finding, or MASTER_* cures it."""
    if finding.status == OK or not finding.remedy:  # a node that only differs has no remedy
        return finding.status != OK
    is_rare = 0 < 2 * len(finding.hosts) <= hosts
    return finding.status == ERROR and is_rare and not finding.is_about_master


def _avoid_bad_nodes(findings: list[Finding], hosts: list[str], path: str) -> list[Finding]:
    """Give all faulty nodes one remedy, which leaves them out, as a user cannot repair them."""
    faults = [finding for finding in findings if _is_nodes_fault(finding, len(hosts))]
    healthy = set(_without(hosts, faults))
    words = [word for host in hosts if host not in healthy for word in ("-e", host)]
    remedy = f"{shlex.join(['grep', '-vxF', *words, path or ''])} >good-hosts"
    remedy += ' && export HOSTFILE="$PWD/good-hosts"'
    return [
        finding._replace(remedy=remedy if healthy else finding.remedy or "ezpz doctor")
        if finding in faults
        else finding
        for finding in findings
    ]
