"""The node checks on every host, even where some hosts keep the launcher from starting any."""

import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence

from ezpz.doctor.child import Child, findings_in, last, python_command, wait
from ezpz.doctor.finding import ERROR, Finding, Situation
from ezpz.doctor.trial import Trial

MOST_AT_ONCE = 16


def survey(
    hosts: Sequence[str], situation: Situation, scratch: str, deadline: float
) -> Iterator[Finding]:
    """All hosts in one launch; then those that did not answer, in ever smaller groups."""
    groups = [hosts]
    while True:
        trials = [Trial("node", group, situation, scratch, "-ppn=1") for group in groups]
        wait(trials, deadline)
        again: dict[str, Trial] = {}
        for trial in trials:
            for host in trial.hosts:
                is_stuck = trial.timed_out and host in trial.by_host
                if trial.is_done(host) or is_stuck or len(trial.hosts) == 1:
                    yield from _results(trial, host)
                else:
                    again[host] = trial
        no_progress = len(groups) > 1 and len(again) == sum(map(len, groups))
        if not again or no_progress or time.monotonic() + situation.patience > deadline:
            for host, trial in again.items():
                yield from _results(trial, host)
            return
        rest, size = list(again), -(-len(again) // MOST_AT_ONCE)
        groups = [rest[start : start + size] for start in range(0, len(rest), size)]


def _results(trial: Trial, host: str) -> Iterator[Finding]:
    records = trial.by_host.get(host, [])
    found = findings_in(records)
    if records and not trial.is_done(host):
        found.append(unfinished(trial, last(records, "doing"), trial.situation))
    elif not records:
        found.append(_no_start(trial))
    return (finding._replace(hosts=[host]) for finding in found)


def unfinished(child: Child, check: str, situation: Situation) -> Finding:
    if child.timed_out:
        message = "this check did not end in time; a file system or a name server may hang"
    else:
        message = f"this check was killed or crashed: {' '.join(child.said[-1:])}".rstrip(": ")
    return Finding(check, ERROR, message, situation.wait_longer)


def _no_start(trial: Trial) -> Finding:
    situation, complaint = trial.situation, trial.complaint()
    among = " (tried only as a group)" * (len(trial.hosts) > 1)
    if any(sys.executable in line and "No such file" in line for line in trial.said):
        message = f"{sys.executable} does not exist there{among}"
        return Finding(
            "launcher", ERROR, message, "ezpz launch --stage python -m ezpz.examples.test"
        )
    if trial.timed_out:
        message = f"did not answer {situation.launcher} within {situation.patience:.0f} s{among}"
        return Finding("launcher", ERROR, message, situation.wait_longer)
    other = "hydra" if situation.launcher == "openmpi" else "openmpi"
    remedy = shlex.join(["export", f"EZPZ_LAUNCHER={other if situation.peers else 'local'}"])
    if os.environ.get("EZPZ_LAUNCHER"):
        remedy = "unset EZPZ_LAUNCHER"
    message = f"{situation.launcher} started nothing{among}: {complaint}".rstrip(": ")
    return Finding("launcher", ERROR, message, remedy)


def run_here(role: str, situation: Situation, deadline: float) -> tuple[Child, list[Finding]]:
    """Without a launcher."""
    child = Child(python_command(role, situation))
    wait([child], deadline)
    found = findings_in(child.records)
    if not last(child.records, "done"):
        found.append(unfinished(child, last(child.records, "doing") or "python", situation))
    return child, found
