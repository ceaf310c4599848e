"""Verdicts on ranks that waited in vain, or lost their connection."""

import re

from ezpz.common.text import after_start
from ezpz.diagnosis import collectives
from ezpz.diagnosis.blame import blame, place_lines
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.diagnosis.groups import Standing
from ezpz.diagnosis.hang import Hang
from ezpz.diagnosis.launcher_end import launcher_gave_up
from ezpz.diagnosis.verdict import TIMEOUT_STATUS, Outcome, Verdict
from ezpz.protocol.messages import OWN_FAULTS, Failed, Kind

# Ranks that have stood still for this long, or for half of --timeout, are not just slow.
SURELY_STUCK = 30


def held_up(
    suffered: list[Failed], own: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """Judge ranks that waited in vain, or lost a rank that had reported no failure."""
    hang = Hang(evidence)
    status = suffered[0].status if suffered else TIMEOUT_STATUS
    if unreported := _unreported_failures(hang):
        first = unreported[0]
        return blame(first._replace(status=first.status or status), unreported, evidence, ending)
    if suffered and not evidence.snapshots and evidence.running() and ending.launcher_status:
        return launcher_gave_up(evidence, ending)
    kinds = {failure.kind for failure in suffered}
    connection_lost = bool(kinds) and kinds <= {Kind.LOST, Kind.NETWORK}
    finding = hang.find(connection_lost)
    if Kind.MISMATCH in kinds and not hang.stuck:
        finding = hang.describe()
    if own and own[0].rank in finding.ranks and connection_lost:
        return blame(own[0], own, evidence, ending)  # it was on its way out when we stopped it
    if connection_lost and not finding.ranks and not hang.ranks_that_are(Standing.LEFT):
        return _network(suffered, hang, ending)
    if not suffered and hang.longest_wait() < min(ending.idle_limit / 2, SURELY_STUCK) - 1:
        finding = finding._replace(ranks=[], text="the ranks were silent, but not stuck")
    why = ("why", f"{_trigger(suffered, evidence, ending)}, {after_start(ending.seconds)}")
    if not finding.ranks:
        hints = [line for failure in suffered[:1] for line in failure.details]
        unclear = ("note", "the evidence is unclear, so no rank is blamed")
        details = (why, *hints, *hang.where_lines(), unclear)
        return Verdict(Outcome.HANG, status, finding.text, certain=False, details=details)
    return Verdict(
        kind=Outcome.HANG,
        status=status,
        cause=finding.text,
        rank=finding.ranks[0],
        host=evidence.host_of(finding.ranks[0]),
        certain=finding.certain and len(evidence.hosts_of(finding.ranks)) == 1,
        signature=finding.signature,
        details=(*finding.details, why, *hang.where_lines()),
    )


def _unreported_failures(hang: Hang) -> list[Failed]:
    """Return errors of the ranks' own that clean-up code or a wrapper kept from ending them."""
    evidence, left = hang.evidence, set(hang.ranks_that_are(Standing.LEFT))
    found = [f for f in evidence.failures.values() if f.kind in (Kind.HIDDEN, Kind.SHUTDOWN)]
    for rank, snapshot in evidence.snapshots.items():
        # A rank that leaves its group while it handles an error has not survived that error.
        error = snapshot.failing or (snapshot.handling if rank in left else None)
        reported = evidence.failures.get(rank)
        if error and error.kind in OWN_FAULTS and (not reported or reported.late):
            found.append(error)
    return found


def _trigger(suffered: list[Failed], evidence: Evidence, ending: Ending) -> str:
    if not suffered:
        if ending.stall_limit:
            return f"ranks waited {ending.stall_limit:g} s in one collective"
        return f"no output for {ending.idle_limit:g} s"
    first = min(suffered, key=lambda failure: failure.kind is Kind.LOST)
    if collective := first.collective or evidence.timed_out.get(first.rank):
        return f"rank {first.rank}: NCCL's watchdog timed out in {collectives.show(collective)}"
    return f"rank {first.rank}: {first.cause.partition('. ')[0]}"


def _network(suffered: list[Failed], hang: Hang, ending: Ending) -> Verdict:
    """Judge a connection that broke, though no rank had ended or left."""
    evidence = hang.evidence
    first = min(suffered, key=lambda failure: failure.kind is not Kind.NETWORK)
    host, peer = evidence.host_of(first.rank), "another node"
    if address := re.search(r"\b\d{1,3}(?:\.\d{1,3}){3}\b", first.cause):
        owners = [rank for rank, each in evidence.snapshots.items() if address[0] in each.addresses]
        hosts = evidence.hosts_of(owners)
        peer = f"{hosts[0]} ({address[0]})" if len(hosts) == 1 else address[0]
    note = f"no rank had ended before, so the fault may be on {host}, on {peer}, or between them"
    return Verdict(
        kind=Outcome.NETWORK,
        status=first.status,
        cause=f"network error: {first.cause}",
        rank=first.rank,
        host=host,
        certain=False,
        details=(*place_lines(first, evidence, ending), ("note", note)),
    )
