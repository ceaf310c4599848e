"""Merging the nodes' findings into one line each, and naming the nodes that differ."""

from collections.abc import Iterable, Iterator, Mapping

from ezpz.common.text import count, listing
from ezpz.doctor.finding import ERROR, OK, WARNING, Finding

# Ranks with different versions of these cannot be trusted to work together.
MUST_AGREE = ("python", "torch")


def odd_nodes(findings: list[Finding]) -> Iterator[Finding]:
    """Nodes whose facts are not the majority's. A tie goes to the earlier host."""
    kinds: dict[str, dict[frozenset[tuple[str, str]], list[str]]] = {}
    for finding in findings:
        if finding.facts:
            facts = frozenset(finding.facts.items())
            kinds.setdefault(finding.name, {}).setdefault(facts, []).extend(finding.hosts)
    for name, hosts_with in kinds.items():
        usual = max(hosts_with, key=lambda facts: len(hosts_with[facts]))
        most = hosts_with.pop(usual)
        others = f"{most[0]} has" if len(most) == 1 else f"{count(len(most), 'other node')} have"
        for facts, hosts in hosts_with.items():
            theirs, ours = (
                _difference(dict(facts), dict(usual)),
                _difference(dict(usual), dict(facts)),
            )
            status = ERROR if name in MUST_AGREE else WARNING
            yield Finding(name, status, f"{theirs}, where {others} {ours}", hosts=hosts)


def _difference(one: Mapping[str, str], other: Mapping[str, str]) -> str:
    keys = sorted(key for key in {*one, *other} if one.get(key) != other.get(key))
    return listing([f"{key} {one[key]}" if key in one else f"no {key}" for key in keys], 3)


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Equal findings become one. A node with a problem loses its `ok` for that check."""
    findings = list(findings)
    troubled = {(f.name, host) for f in findings if f.status != OK for host in f.hosts}
    merged: dict[tuple[str, ...], list[str]] = {}
    for name, status, message, remedy, _, hosts in findings:
        if message and not (status == OK and hosts and (name, hosts[0]) in troubled):
            merged.setdefault((name, status, message, remedy), []).extend(hosts)
    return [
        Finding(name, status, message, remedy, hosts=hosts)
        for (name, status, message, remedy), hosts in merged.items()
    ]
