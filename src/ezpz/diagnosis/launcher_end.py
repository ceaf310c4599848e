"""Verdicts on launches that the launcher ended, or that lost a node."""

import itertools
from collections.abc import Collection

from ezpz.cluster.hosts import first_host
from ezpz.common.text import after_start
from ezpz.diagnosis.evidence import KILLED_STATUS, Ending, Evidence
from ezpz.diagnosis.patterns import Meaning, find
from ezpz.diagnosis.verdict import Outcome, Verdict, the_rest
from ezpz.protocol.messages import Aborted, Failed, Signalled

# An abort ends a launch within this many seconds; older words of one were only text.
ABORT_TAKES = 30


def killed_by_launcher(evidence: Evidence, ending: Ending) -> Verdict | None:
    """Judge a launcher's kill of all agents for one rank, which Slurm calls a cancellation."""
    status = ending.launcher_status or 1
    finished = set(evidence.finished)
    for rank in sorted(evidence.aborts, key=lambda rank: evidence.seconds[Aborted, rank]):
        # A program may print such words too, from a log or from an MPI job of its own.
        if ending.seconds - evidence.seconds[Aborted, rank] < ABORT_TAKES and rank not in finished:
            host = evidence.host_of(rank)
            return Verdict(Outcome.ERROR, status, "it aborted MPI", rank, host, signature="abort")
    if not evidence.running():
        return None
    if said := evidence.launcher_said(Meaning.OUT_OF_MEMORY):
        hosts = [found["host"] for found in said if found.lastgroup]
        ranks = evidence.running_on(hosts[0]) if hosts else []
        cause = "out of memory, says Slurm: ask for more, or use less"
        if not ranks:
            return Verdict(Outcome.ERROR, KILLED_STATUS, cause, certain=False)
        rank, host = ranks[0], evidence.host_of(ranks[0])
        return Verdict(Outcome.ERROR, KILLED_STATUS, cause, rank, host, signature="out of memory")
    if ending.cancelled and evidence.launcher_said(Meaning.NOT_LAUNCHED):
        return launcher_gave_up(evidence, ending)
    if ending.cancelled and evidence.launcher_said(Meaning.PMI_ERROR):
        cause = "Slurm killed the step for PMIx, as it does when a rank aborts MPI"
        return Verdict(Outcome.LAUNCHER, status, cause, certain=False)
    # Open MPI 5 aborts in silence. The end of a job differs: it begins with a SIGTERM.
    # A `scancel` of the step alone looks the same, and so is retried too.
    is_sudden = ending.cancelled and not ending.agents_signal and not ending.node_failed
    job_ended = evidence.launcher_said(Meaning.JOB_ENDED)
    if is_sudden and not job_ended and any(agent.pmix for agent in evidence.agents.values()):
        cause = "Slurm killed the step without warning, as it does when a rank aborts MPI"
        note = ("note", "scancel of the step looks the same, and Slurm names no rank")
        return Verdict(Outcome.LAUNCHER, status, cause, certain=False, details=(note,))
    return None


def killed_with_the_step(evidence: Evidence, ending: Ending) -> set[int]:
    """Return the ranks that died with the step. Slurm kills one by one, so some are reported."""
    killed = set(evidence.died_of_sigkill())
    if ending.node_failed and evidence.vanished:
        return killed
    return killed.difference(evidence.ended) if ending.cancelled else set()  # agents died next


def killed_alone(evidence: Evidence) -> list[int]:
    """Return the ranks of the one killed agent for which Open MPI 5 or PMIx stops the rest."""
    lines, agents = evidence.launcher_lines, sorted(evidence.agents)
    before = itertools.takewhile(lambda line: not find(Meaning.CANCELLED, line), lines)
    found = find(Meaning.ONE_TASK_KILLED, " ".join(before))  # Open MPI wraps its lines
    are_more_killed = len(evidence.launcher_said(Meaning.TASK_KILLED)) > 1
    all_started = len(evidence.reported_hosts) == evidence.world_size
    if not found or are_more_killed or not all_started or len(agents) <= max(int(found["task"]), 1):
        return []
    ranks = evidence.ranks_of(agents[int(found["task"])])
    return [rank for rank in ranks if rank not in evidence.ended]


def signalled_alone(evidence: Evidence) -> list[int]:
    """Return the ranks of the one host that was told to end while the others worked."""
    hosts = evidence.hosts_of(evidence.signalled)
    if len(hosts) != 1:
        return []
    others = {rank for rank in range(evidence.world_size) if evidence.host_of(rank) != hosts[0]}
    # A launcher signals the remaining agents when it loses one, or when a rank fails.
    at = min(evidence.seconds[Signalled, agent] for agent in evidence.signalled)
    failed_before = any(evidence.seconds.get((Failed, rank), at) < at for rank in others)
    if failed_before or others.difference(evidence.ended) or others.issubset(evidence.finished):
        return []
    return [rank for agent in evidence.signalled for rank in evidence.ranks_of(agent)]


def vanished(ranks: Collection[int], evidence: Evidence, ending: Ending) -> Verdict:
    hosts = evidence.hosts_of(ranks)
    lost = ("lost", f"{evidence.name(ranks)}, noticed {after_start(ending.seconds)}")
    return Verdict(
        kind=Outcome.LOST,
        status=KILLED_STATUS,
        cause="vanished: the node died or was cut off, or its agent was killed",
        rank=min(ranks),
        host=hosts[0],
        details=(lost, *the_rest(evidence, len(ranks))),
        lost_hosts=tuple(hosts),
    )


def launcher_gave_up(evidence: Evidence, ending: Ending) -> Verdict:
    """Judge a launcher that ended before some ranks had."""
    missing, status = evidence.running(), ending.launcher_status or 1
    if lost := _lost_ranks(evidence):
        return vanished(lost, evidence, ending)
    unstarted = [rank for rank in missing if rank not in evidence.reported_hosts]
    cause = f"the launcher ended with status {status}"
    if len(unstarted) == evidence.world_size:
        cause += " before it started any rank"
    elif unstarted:
        cause += f", and never started {evidence.name(unstarted)}"
    elif missing:
        cause += f" while {evidence.name(missing)} still ran"
    hint = "the launcher's own messages are above; `ezpz doctor` checks the set-up"
    if evidence.launcher_said(Meaning.NO_NETWORK_ID):
        hint = "too many launches use the network at once; in a sweep, lower --at-once"
    return Verdict(Outcome.LAUNCHER, status, cause, certain=False, details=(("hint", hint),))


def _lost_ranks(evidence: Evidence) -> list[int]:
    """Return the ranks for whose sake the launcher gave up, if the evidence shows which."""
    heard_from = evidence.reported_hosts.keys() - evidence.unreachable
    missing = [rank for rank in evidence.running() if rank in heard_from]
    # A guard reports its agent's death only from a node that lives.
    alive = set(evidence.hosts_of(evidence.killed))
    dead = [rank for rank in missing if evidence.host_of(rank) not in alive]
    if alive and len(evidence.hosts_of(dead)) == 1:
        return dead
    hosts = {first_host(found["host"]) for found in evidence.launcher_said(Meaning.TASK_KILLED)}
    if len(hosts) == 1 and (ranks := evidence.running_on(*hosts)):
        return ranks
    is_one_host = len(evidence.hosts_of(missing)) == 1
    return missing if evidence.ended and is_one_host else []
