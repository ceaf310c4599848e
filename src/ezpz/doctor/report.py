"""The findings as text and as JSON, both safe to paste into a ticket."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from ezpz.common.secrets import redact
from ezpz.common.text import count, listing
from ezpz.doctor.finding import ERROR, OK, WARNING, Finding

# The order of the report. A check that is not listed comes after these.
ORDER = (
    *("machine", "modules", "project"),
    *("scheduler", "hostfile", "variables", "launcher", "mpi", "threads"),
    *("python", "packages", "torch", "devices", "network", "space", "wandb", "all-reduce"),
)
# Scripts look these up, so the JSON has each, even if an error kept it from being checked.
PROMISED = ("scheduler", "hostfile", "mpi", "torch", "wandb")
MOST_HOSTS, LONGEST_MESSAGE, LONG_REMEDY = 8, 600, 60


def safe(text: str) -> str:
    """Return one printable line without secrets."""
    text = re.sub(r"\s*\n\s*", " ", redact(text))
    return "".join(character if character.isprintable() else "?" for character in text)


def _ordered(findings: Sequence[Finding]) -> list[Finding]:
    """Sort so that the worst comes last, where a terminal leaves it in view."""
    levels, place = (OK, WARNING, ERROR), {name: index for index, name in enumerate(ORDER)}
    return sorted(findings, key=lambda f: (levels.index(f.status), place.get(f.name, len(ORDER))))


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


def as_json(findings: Sequence[Finding], hosts: Sequence[str], is_whole: bool = True) -> str:
    absent = set(PROMISED if is_whole else ()) - {finding.name for finding in findings}
    skipped = [Finding(n, WARNING, "not checked, after an error", "ezpz doctor") for n in absent]
    records = [
        {
            "name": finding.name,
            "status": finding.status,
            "message": _message(finding, hosts, max(len(hosts) - 1, MOST_HOSTS)),
            "remedy": safe(finding.remedy) or None,
        }
        for finding in _ordered([*findings, *skipped])
    ]
    return json.dumps(records, indent=2)


def as_lines(
    findings: Sequence[Finding], hosts: Sequence[str], paint: Callable[[str, str], str]
) -> Iterator[str]:
    shown: set[str] = set()
    for finding in _ordered(findings):
        if finding.status != OK and not shown:
            yield ""
        status = paint(f"{finding.status:7}", finding.status)
        yield f"{status} {finding.name:11} {_message(finding, hosts, MOST_HOSTS)}"
        if finding.remedy:
            repeats = finding.remedy in shown and len(finding.remedy) > LONG_REMEDY
            yield f"{'':19} fix: {'as above' if repeats else safe(finding.remedy)}"
            shown.add(finding.remedy)
    statuses = [finding.status for finding in findings]
    totals = [count(statuses.count(kind), kind) for kind in (ERROR, WARNING) if kind in statuses]
    on = f" on {count(len(hosts), 'node')}" if len(hosts) > 1 else ""
    yield f"\n{' and '.join(totals) or 'No problem found'}{on}."
