"""Merging the nodes' findings into one line each, and naming the nodes that differ."""

from collections.abc import Iterable, Iterator

from ezpz.common.text import count, listing
from ezpz.doctor.finding import ERROR, OK, WARNING, Finding

# Ranks with different versions of these cannot be trusted to work together.
MUST_AGREE = ("python", "torch")
Facts = frozenset[tuple[str, str]]


def odd_nodes(findings: list[Finding]) -> Iterator[Finding]:
    """Find the nodes whose facts are not the majority's. A tie goes to the earlier host."""
    kinds: dict[str, dict[Facts, list[str]]] = {}
    for finding in findings:
        if finding.facts:
            facts = frozenset(finding.facts.items())
            kinds.setdefault(finding.name, {}).setdefault(facts, []).extend(finding.hosts)
    for name, hosts_with in kinds.items():
        usual = max(hosts_with, key=lambda facts: len(hosts_with[facts]))
        most = hosts_with.pop(usual)
        others = f"{most[0]} has" if len(most) == 1 else f"{count(len(most), 'other node')} have"
        for facts, hosts in hosts_with.items():
            theirs, ours = _difference(facts, usual), _difference(usual, facts)
            status = ERROR if name in MUST_AGREE else WARNING
            yield Finding(name, status, f"{theirs}, where {others} {ours}", hosts=hosts)


def _difference(facts: Facts, other: Facts) -> str:
    own, keys = dict(facts), sorted({key for key, _ in facts ^ other})
    return listing([f"{key} {own[key]}" if key in own else f"no {key}" for key in keys], 3)


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Merge equal findings. A node with a problem loses its `ok` for that check."""
    findings = list(findings)
    troubled = {(f.name, host) for f in findings if f.status != OK for host in f.hosts}
    merged: dict[tuple[str, ...], tuple[Finding, list[str]]] = {}
    for f in findings:
        if f.message and not (f.status == OK and f.hosts and (f.name, f.hosts[0]) in troubled):
            merged.setdefault((f.name, f.status, f.message, f.remedy), (f, []))[1].extend(f.hosts)
    return [first._replace(facts={}, hosts=hosts) for first, hosts in merged.values()]
