"""The whole examination: the launch host, then every node, then an all-reduce among the sound."""

import contextlib
import os
import shlex
import socket
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from ezpz.doctor.child import STOP_SECONDS, last
from ezpz.doctor.compare import merge, odd_nodes
from ezpz.doctor.finding import ERROR, OK, Finding, Situation, count
from ezpz.doctor.meeting import check_meeting
from ezpz.doctor.survey import run_here, survey
from ezpz.errors import EzpzError
from ezpz.launch.checks import check_started_once


def examine(timeout: float, announce: Callable[[str], None]) -> tuple[list[Finding], list[str]]:
    """The findings, and the hosts that they are about."""
    try:
        check_started_once()
    except EzpzError as error:
        cause = error.cause.replace("ezpz launch", "ezpz doctor")
        raise EzpzError(cause, "run `ezpz doctor` by itself: it reaches every node") from None
    deadline = time.monotonic() + timeout - 2 * STOP_SECONDS
    try:
        situation = Situation(timeout, os.getcwd())
    except FileNotFoundError:
        raise EzpzError("the current folder has been removed", "cd to another one") from None
    child, found = run_here("job", situation, time.monotonic() + timeout / 2)
    situation = Situation(*(last(child.records, "situation") or situation))
    hosts = last(child.records, "hosts") or [socket.gethostname()]
    if situation.remote:
        announce(f"checking {count(len(hosts), 'node')}, for at most {timeout:g} s")
    if situation.launcher:
        # If the space check hung, so would writing in the working folder from here.
        with _marker(situation.folder, situation.remote and not child.timed_out) as marker:
            line = last(child.records, "line")
            found += _examine_nodes(hosts, situation._replace(marker=marker), line, deadline)
    if not any(finding.name == "python" and finding.hosts for finding in found):
        login = situation.login or situation.remote
        here = situation._replace(peers=(), gpus=0, remote=False, login=login)
        found += run_here("node", here, deadline)[1]
    return _avoid_bad_nodes(merge(found), hosts, last(child.records, "hosts_path")), hosts


@contextlib.contextmanager
def _marker(folder: str, wanted: bool) -> Iterator[str]:
    """A file for the nodes to look for. The space check says why if there can be none."""
    with contextlib.ExitStack() as stack:
        name = ""
        with contextlib.suppress(OSError):
            if wanted:
                name = stack.enter_context(
                    tempfile.NamedTemporaryFile(prefix=".ezpz-", dir=folder)
                ).name
        yield name


def _examine_nodes(
    hosts: list[str], situation: Situation, line: str, deadline: float
) -> list[Finding]:
    with tempfile.TemporaryDirectory(prefix="ezpz-doctor-", ignore_cleanup_errors=True) as scratch:
        found = list(survey(hosts, situation, scratch, deadline))
        order = {host: index for index, host in enumerate(hosts)}
        found.sort(key=lambda finding: order[finding.hosts[0]])
        found += odd_nodes(found)
        found += [Finding("launcher", OK, f"a trial start works: {line}", hosts=[h]) for h in hosts]
        sound = _without(hosts, (f for f in found if f.status == ERROR))
        if situation.remote and sound:
            if len(sound) < len(hosts):
                os.environ.pop("WORLD_SIZE", None)
            if sound[0] != hosts[0]:
                os.environ.pop("MASTER_ADDR", None)  # it names a host that is left out
            found += check_meeting(sound, situation, scratch, deadline)
    return found


def _without(hosts: Sequence[str], findings: Iterable[Finding]) -> list[str]:
    bad = {host for finding in findings for host in finding.hosts}
    return [host for host in hosts if host not in bad]


def _is_nodes_fault(finding: Finding, hosts: int) -> bool:
    """Not so if most nodes have it, or if another master address or port would do."""
    if finding.status == OK or not finding.remedy:  # an odd node comes without a remedy
        return finding.status != OK
    is_rare = 0 < 2 * len(finding.hosts) <= hosts
    return finding.status == ERROR and is_rare and " MASTER_" not in finding.remedy


def _avoid_bad_nodes(findings: list[Finding], hosts: list[str], path: str) -> list[Finding]:
    """A user cannot repair a node, but can go on without it. One command leaves them all out."""
    faults = [finding for finding in findings if _is_nodes_fault(finding, len(hosts))]
    sound = set(_without(hosts, faults))
    words = [word for host in hosts if host not in sound for word in ("-e", host)]
    remedy = f"{shlex.join(['grep', '-vxF', *words, path or ''])} >good-hosts"
    remedy += ' && export HOSTFILE="$PWD/good-hosts"'
    return [
        finding._replace(remedy=remedy if sound else finding.remedy or "ezpz doctor")
        if finding in faults
        else finding
        for finding in findings
    ]
