"""The evidence as JSON, as a run folder keeps it. Reading it back gives the same verdict."""

from typing import Any, cast

from ezpz.common.secrets import redact
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.diagnosis.known_errors import find_known_error
from ezpz.protocol import messages
from ezpz.protocol.messages import Aborted, Event, Failed, Reason, Rendezvous, TimedOut


def to_json(evidence: Evidence, ending: Ending) -> dict[str, Any]:
    """Encode the evidence. Events that differ only in rank are stored once, to keep it small."""
    events: list[Event] = [
        *evidence.agents.values(),
        *(Rendezvous(rank, evidence.joined) for rank in sorted(evidence.arrived)),
        *(TimedOut(*pair) for pair in evidence.timed_out.items()),
        *map(Aborted, sorted(evidence.aborts)),
        *evidence.signalled.values(),
        *evidence.failures.values(),
        *evidence.ended.values(),
        *evidence.snapshots.values(),
    ]
    merged: dict[tuple[type, tuple[object, ...]], dict[str, Any]] = {}
    for event in events:
        if (key := (type(event), event[1:])) not in merged:
            merged[key] = {"event": messages.to_json(event), "ranks": [], "seconds": []}
        merged[key]["ranks"].append(event.rank)
        merged[key]["seconds"].append(round(evidence.seconds.get((type(event), event.rank), 0), 3))
    return {
        "hosts": evidence.hosts,
        "counts": evidence.counts,
        "directory": evidence.directory,
        "ending": ending._asdict(),
        "killed": sorted(evidence.killed),
        "vanished": sorted(evidence.vanished),
        "unreachable": sorted(evidence.unreachable),
        "launcher_lines": list(map(redact, evidence.launcher_lines)),
        "failure_order": list(evidence.failures),
        "events": list(merged.values()),
    }


def _from_its_words(failed: Failed) -> Failed:
    """Fill in the fields that the evidence of release 0.1.0 lacks."""
    known = find_known_error(failed.cause)
    reason = Reason.STATUS if failed.cause.startswith("exit code") else Reason.ERROR
    return failed._replace(reason=reason, ambiguous=bool(known and known.ambiguous))


def from_json(stored: dict[str, Any]) -> tuple[Evidence, Ending]:
    evidence = Evidence(stored["hosts"], stored["counts"], stored["directory"])
    for entry in stored["events"]:
        event = cast(Event, messages.from_json(entry["event"]))
        if isinstance(event, Failed) and "reason" not in entry["event"]:
            event = _from_its_words(event)
        for rank, seconds in zip(entry["ranks"], entry["seconds"], strict=True):
            evidence.add(event._replace(rank=rank), seconds)
    evidence.failures = {rank: evidence.failures[rank] for rank in stored["failure_order"]}
    evidence.killed.update(stored["killed"])
    evidence.vanished.update(stored["vanished"])
    evidence.unreachable.update(stored["unreachable"])
    evidence.launcher_lines.extend(stored["launcher_lines"])
    return evidence, Ending(**stored["ending"])
