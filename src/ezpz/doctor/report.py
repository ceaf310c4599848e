"""The findings as text and as JSON, both safe to paste into a ticket."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence

from ezpz.cluster.secrets import HIDDEN, redact
from ezpz.doctor.finding import ERROR, OK, WARNING, Finding, count, listing

ORDER = (
    *("machine", "modules", "scheduler", "hostfile", "variables", "launcher", "mpi", "threads"),
    *("python", "packages", "torch", "devices", "network", "space", "wandb", "all-reduce"),
)
MOST_HOSTS, LONGEST_MESSAGE = 8, 600


def safe(text: str) -> str:
    """One printable line without secrets."""
    for name, value in os.environ.items():
        # curl and pip take a proxy without its scheme, which `redact` goes by.
        if name.lower().endswith("_proxy") and (login := re.search(r"([^/]+:.+)@", value)):
            text = text.replace(login[1].rpartition("://")[2], HIDDEN)
    text = re.sub(r"\s*\n\s*", " ", redact(text))
    return "".join(character if character.isprintable() else "?" for character in text)


def _ordered(findings: Sequence[Finding]) -> list[Finding]:
    """The worst comes last, where a terminal leaves it in view."""
    levels = (OK, WARNING, ERROR)
    return sorted(findings, key=lambda f: (levels.index(f.status), ORDER.index(f.name)))


def _message(finding: Finding, hosts: Sequence[str], most_hosts: int) -> str:
    message, named = safe(finding.message), finding.hosts
    if len(message) > LONGEST_MESSAGE:
        message = message[:LONGEST_MESSAGE] + "..."
    if not named or (finding.status == OK and len(named) == len(hosts)):
        return message
    if finding.status == OK:
        return f"{message} ({len(named):,} of {count(len(hosts), 'node')})"
    everywhere = len(named) == len(hosts) > most_hosts
    return f"{f'all {len(hosts):,} nodes' if everywhere else listing(named, most_hosts)}: {message}"


def as_json(findings: Sequence[Finding], hosts: Sequence[str]) -> str:
    records = [
        {
            "name": finding.name,
            "status": finding.status,
            "message": _message(finding, hosts, max(len(hosts) - 1, MOST_HOSTS)),
            "remedy": safe(finding.remedy) or None,
        }
        for finding in _ordered(findings)
    ]
    return json.dumps(records, indent=2)


def as_lines(
    findings: Sequence[Finding], hosts: Sequence[str], paint: Callable[[str, str], str]
) -> Iterator[str]:
    ordered = _ordered(findings)
    for before, finding, after in zip(
        [None, *ordered], ordered, [*ordered[1:], None], strict=False
    ):
        if before and before.status == OK != finding.status:
            yield ""
        status = paint(f"{finding.status:7}", finding.status)
        yield f"{status} {finding.name:11} {_message(finding, hosts, MOST_HOSTS)}"
        if finding.remedy and not (after and after.remedy == finding.remedy):
            yield f"{'fix:':>19} {safe(finding.remedy)}"
    statuses = [finding.status for finding in findings]
    totals = [count(statuses.count(kind), kind) for kind in (ERROR, WARNING) if kind in statuses]
    on = f" on {count(len(hosts), 'node')}" if len(hosts) > 1 else ""
    yield f"\n{' and '.join(totals) or 'No problem found'}{on}."
