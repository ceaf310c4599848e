"""From the evidence to the verdict: which of the things that happened came first."""

import copy
import signal

from ezpz.common.processes import signal_name
from ezpz.diagnosis import collectives, launcher_end
from ezpz.diagnosis.blame import blame, signature
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.diagnosis.failure import is_plain_exit, signal_of
from ezpz.diagnosis.groups import Standing
from ezpz.diagnosis.hang import Hang
from ezpz.diagnosis.held_up import held_up
from ezpz.diagnosis.verdict import Outcome, Verdict
from ezpz.protocol.messages import OWN_FAULTS, SUFFERED, Failed, Kind, TimedOut

# NCCL's watchdog ends its rank within this many seconds; older words of one were only text.
WATCHDOG_ABORTS = 180


def decide(evidence: Evidence, ending: Ending) -> Verdict:
    own = [failure for failure in evidence.failures.values() if failure.kind in OWN_FAULTS]
    killed_by_slurm = launcher_end.killed_with_the_step(evidence, ending)
    own = [failure for failure in own if failure.rank not in killed_by_slurm]
    first = next((failure for failure in own if not failure.late), None)
    alone = [] if ending.signal or ending.cancelled else launcher_end.signalled_alone(evidence)
    node_lost = (ending.node_failed and evidence.vanished) or evidence.vanished.intersection(alone)
    told_to_end = (ending.signal or ending.cancelled or ending.agents_signal) and not node_lost
    # A scheduler's SIGTERM can reach a rank before it reaches us.
    if first and not (told_to_end and first.status == 128 + signal.SIGTERM):
        return _after_own_failures(first, own, evidence, ending)
    if not ending.signal and (killed := launcher_end.killed_by_launcher(evidence, ending)):
        return killed
    if told_to_end and not ending.signal and (ranks := launcher_end.killed_alone(evidence)):
        return launcher_end.vanished(ranks, evidence, ending)
    if told_to_end and alone:
        note = f"only {evidence.name(alone)} got it, as when a node shuts down"
        return _stopped(own, evidence, ending).with_detail("note", note)
    if told_to_end:
        return _stopped(own, evidence, ending)
    if evidence.vanished:
        return launcher_end.vanished(evidence.vanished, evidence, ending)
    suffered = [each for each in evidence.failures.values() if each.kind in SUFFERED]
    suffered = [each for each in suffered if not each.late]
    timed_out = ending.idle_limit or ending.stall_limit
    if suffered or (timed_out and len(evidence.finished) < evidence.world_size):
        return held_up(suffered, own, evidence, ending)
    return _without_failure(evidence, ending)


def decide_with_workers(evidence: Evidence, ending: Ending) -> tuple[Verdict, Evidence]:
    """Decide, and return the evidence that counted. Workers explain what their launchers did."""
    verdict, worlds = decide(evidence, ending), list(dict.fromkeys(evidence.worlds.values()))
    if not worlds or verdict.kind is Outcome.STOPPED or verdict.hides_a_crash:
        return verdict, evidence
    failed_at = [min(each.seconds.values(), default=float("inf")) for each in worlds]
    world = copy.copy(worlds[failed_at.index(min(failed_at))])
    world.vanished = {rank for host in verdict.lost_hosts for rank in world.running_on(host)}
    inner = decide(world, ending)
    explains = (Outcome.ERROR, Outcome.PORT, Outcome.HANG, Outcome.NETWORK)
    if inner.kind is verdict.kind or (inner.kind in explains and verdict.kind in explains):
        return inner._replace(status=verdict.status), world
    return verdict._replace(certain=verdict.certain and verdict.kind not in explains), evidence


def _after_own_failures(
    first: Failed, own: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """Blame the first rank to fail, unless it only reacted to another rank's trouble."""
    early = [failure for failure in own if not failure.late]
    if first.kind is Kind.HARDWARE:
        return _hardware([each for each in early if each.kind is first.kind], own, evidence, ending)
    verdict = blame(first, own, evidence, ending)
    if first.kind is not Kind.ERROR:
        return verdict
    if _follows_watchdog(first, evidence):
        note = "NCCL's watchdog had timed out on it, so this may only follow from a hang"
        return verdict._replace(certain=False).with_detail("note", note)
    key = signature(first)
    odd = [failure for failure in early if signature(failure) != key]
    explained = [failure for failure in odd if not is_plain_exit(failure)]
    if explained and not signal_of(first.status):
        if len(odd) == 1 and len(early) - 1 > evidence.world_size / 2:
            verdict = blame(explained[0], own, evidence, ending)
        hosts = evidence.hosts_of(failure.rank for failure in early)
        return verdict._replace(certain=len(hosts) == 1 < len(evidence.hosts))
    return verdict if odd else _after_a_wait(verdict, early, evidence, ending)


def _follows_watchdog(failure: Failed, evidence: Evidence) -> bool:
    logged = evidence.seconds.get((TimedOut, failure.rank))
    return logged is not None and evidence.seconds[Failed, failure.rank] < logged + WATCHDOG_ABORTS


def _hardware(
    failures: list[Failed], own: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """Blame the surest hardware error. A broken GPU's peers may be the first to notice."""
    proven = [failure for failure in failures if not failure.ambiguous] or failures
    verdict = blame(proven[0], own, evidence, ending)
    is_one_host = len(evidence.hosts_of(failure.rank for failure in proven)) == 1
    is_everywhere = proven[0].ambiguous and len(proven) == evidence.world_size > 1
    certain = is_one_host and not is_everywhere
    return verdict._replace(certain=certain, is_hardware=certain and not proven[0].ambiguous)


def _after_a_wait(
    verdict: Verdict, failures: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """Revise the verdict on ranks that failed alike, if another rank had just let them down."""
    first = failures[0]
    record = collectives.FlightRecord(evidence)
    skipping = record.absent_from_last(first.rank)
    behind = record.finished_behind(first.rank) if is_plain_exit(first) else []
    if not (skipping or behind or first.waited):
        return verdict
    waiters = {each.rank: each._replace(kind=Kind.TIMEOUT) for each in failures}
    evidence = copy.copy(evidence)
    evidence.failures = evidence.failures | waiters
    hang = Hang(evidence)
    absent = hang.find().ranks
    snapshot = evidence.snapshots.get(absent[0]) if absent else None
    # A rank that never moved cannot have ended the wait. But anybody can kill a rank that waits.
    never_moved = bool(snapshot and (snapshot.still or 0) > first.waited > 0)
    gave_up = is_plain_exit(first) and not signal_of(first.status)
    has_left = set(absent) <= set(hang.ranks_that_are(Standing.LEFT))
    is_recorded = absent and set(absent) <= set(skipping) and (first.waited or has_left)
    if is_recorded or (never_moved and gave_up and not hang.record.has_subgroups):
        return held_up(list(waiters.values()), [], evidence, ending)
    if skipping:
        note = f"{evidence.name(skipping)} never entered its last collective, so that had failed"
    elif behind:
        note = f"{evidence.name(behind)} ended well after fewer collectives, perhaps too early"
    elif never_moved or (snapshot and gave_up):
        note = f"it had just waited {first.waited} s, perhaps in vain for {evidence.name(absent)}"
    else:
        return verdict
    return verdict._replace(certain=False).with_detail("note", note)


def _without_failure(evidence: Evidence, ending: Ending) -> Verdict:
    crashed = [each for each in evidence.failures.values() if each.kind is Kind.SHUTDOWN]
    if crashed:
        return blame(crashed[0], crashed, evidence, ending)
    # Of a rank that the supervisor could not reach, the launcher's status is the only news.
    unheard = set(evidence.running())
    ended_well = len(evidence.finished) == evidence.world_size
    if (ending.launcher_status and not ended_well) or not unheard <= evidence.unreachable:
        return launcher_end.launcher_gave_up(evidence, ending)
    if ending.launcher_status:  # MPI's launchers have rules of their own, such as MPI_Finalize
        cause = f"the ranks ended well, but the launcher with status {ending.launcher_status}"
        return Verdict(Outcome.LAUNCHER, ending.launcher_status, cause)
    if len(evidence.finished) + len(unheard) < evidence.world_size:
        return _stopped([], evidence, ending)
    hidden = [each for each in evidence.failures.values() if each.kind is Kind.HIDDEN]
    if hidden:
        cause = f"the commands ended with status 0, but Python failed inside: {hidden[0].cause}"
        where = evidence.name(failure.rank for failure in hidden)
        return Verdict(Outcome.SUCCESS, 0, cause, details=(("where", where),), hides_a_crash=True)
    if evidence.stopping:
        return Verdict(Outcome.STOPPED, 0, "stopped for time: should_stop() was true")
    ranks = f"all {evidence.world_size:,} ranks" if evidence.world_size > 1 else "the rank"
    return Verdict(Outcome.SUCCESS, 0, f"{ranks} ended well")


def _stopped(own: list[Failed], evidence: Evidence, ending: Ending) -> Verdict:
    number = ending.signal or (0 if ending.cancelled else ending.agents_signal)
    cause = f"stopped by {signal_name(number) if number else 'the scheduler'}"
    if number == signal.SIGINT:
        cause += " (Ctrl-C)"
    verdict = Verdict(Outcome.STOPPED, 128 + (number or signal.SIGTERM), cause)
    if raised := next((failure for failure in own if failure.stack), None):  # while saving, perhaps
        return verdict.with_detail("then", f"{evidence.name([raised.rank])}: {raised.cause}")
    # After Slurm's --signal=TERM@N, ranks that save and end well give srun the status 0.
    statuses = [ended.status for ended in evidence.ended.values()]
    if not (ending.signal or ending.cancelled or own) and statuses.count(0) == evidence.world_size:
        return verdict._replace(status=0)
    return verdict
