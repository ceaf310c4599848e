"""From the evidence to a few lines that name the rank, the host and the cause, or say why not."""

import copy
import itertools
import re
import signal
from collections.abc import Collection
from typing import NamedTuple

from ezpz.cluster.hosts import first_host
from ezpz.common.processes import signal_name
from ezpz.common.text import count
from ezpz.launch.diagnosis import collectives
from ezpz.launch.diagnosis.evidence import Ending, Evidence
from ezpz.launch.diagnosis.failure import is_plain_exit, signal_of
from ezpz.launch.diagnosis.groups import Activity
from ezpz.launch.diagnosis.hang import Hang, innermost_frame
from ezpz.launch.diagnosis.known_errors import KNOWN_ERRORS
from ezpz.launch.diagnosis.patterns import Meaning, find
from ezpz.launch.diagnosis.stack import user_place
from ezpz.launch.protocol.messages import OWN_FAULTS, SUFFERED, Aborted, Failed, Kind

TIMEOUT_STATUS, KILLED_STATUS = 124, 128 + signal.SIGKILL
MOST_OTHERS, MOST_FRAMES = 3, 6
# An abort ends a launch within this many seconds; older words of one were only text.
ABORT_TAKES = 30
# Ranks that have stood still for this long, or for half of --timeout, are not just slow.
SURELY_STUCK = 30

Details = tuple[tuple[str, str], ...]


class Verdict(NamedTuple):
    kind: str  # success, error, port, hang, network, lost, launcher or stopped
    status: int
    cause: str = ""
    rank: int | None = None
    host: str = ""
    certain: bool = True  # the evidence proves that the fault arose on that one host
    signature: str = ""  # equal for the same error on another rank or host
    details: Details = ()
    lost_hosts: tuple[str, ...] = ()  # a switch or a chassis takes several with it

    def lines(self) -> list[str]:
        first = "" if self.rank is None else f"first failure: rank {self.rank} on {self.host}: "
        return [f"ezpz: {first}{self.cause}", *(f"  {key:5} {text}" for key, text in self.details)]

    def with_detail(self, label: str, text: str) -> "Verdict":
        return self._replace(details=(*self.details, (label, text)))


def decide(evidence: Evidence, ending: Ending) -> Verdict:
    own = [failure for failure in evidence.failures.values() if failure.kind in OWN_FAULTS]
    first = next((failure for failure in own if not failure.late), None)
    node_lost = ending.node_failed and evidence.vanished
    told_to_end = (ending.signal or ending.cancelled or ending.agents_signal) and not node_lost
    # A scheduler's SIGTERM can reach a rank before it reaches us.
    if first and not (told_to_end and first.status == 128 + signal.SIGTERM):
        return _after_own_failures(first, own, evidence, ending)
    if not ending.signal and (killed := _killed_by_launcher(evidence, ending)):
        return killed
    if told_to_end and not ending.signal and (ranks := _killed_alone(evidence)):
        return _vanished(ranks, evidence, ending)
    if told_to_end:
        return _stopped(own, evidence, ending)
    if evidence.vanished:
        return _vanished(evidence.vanished, evidence, ending)
    suffered = [each for each in evidence.failures.values() if each.kind in SUFFERED]
    suffered = [each for each in suffered if not each.late]
    timed_out = ending.idle_limit or ending.stall_limit
    if suffered or (timed_out and len(evidence.finished) < evidence.world_size):
        return _held_up(suffered, own, evidence, ending)
    return _without_failure(evidence, ending)


def _after_own_failures(
    first: Failed, own: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """The first to fail may only have learnt of another rank's trouble, and said so its own way."""
    early = [failure for failure in own if not failure.late]
    if first.kind is Kind.HARDWARE:
        return _hardware([each for each in early if each.kind is first.kind], own, evidence, ending)
    verdict = _blame(first, own, evidence, ending)
    if first.kind is not Kind.ERROR:
        return verdict
    if first.rank in evidence.timed_out:
        note = "NCCL's watchdog had timed out on it, so this may only follow from a hang"
        return verdict._replace(certain=False).with_detail("note", note)
    key = signature(first)
    odd = [failure for failure in early if signature(failure) != key]
    explained = [failure for failure in odd if not is_plain_exit(failure)]
    if explained and not signal_of(first.status):
        if len(odd) == 1 and len(early) - 1 > evidence.world_size / 2:
            verdict = _blame(explained[0], own, evidence, ending)
        hosts = evidence.hosts_of(failure.rank for failure in early)
        return verdict._replace(certain=len(hosts) == 1 < len(evidence.hosts))
    return verdict if odd else _after_a_wait(verdict, early, evidence, ending)


def _hardware(
    failures: list[Failed], own: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """A broken GPU's peers may notice first, in words that prove less."""
    proven = [failure for failure in failures if not _is_ambiguous(failure)] or failures
    verdict = _blame(proven[0], own, evidence, ending)
    is_one_host = len(evidence.hosts_of(failure.rank for failure in proven)) == 1
    is_everywhere = _is_ambiguous(proven[0]) and len(proven) == evidence.world_size > 1
    return verdict._replace(certain=is_one_host and not is_everywhere)


def _is_ambiguous(failure: Failed) -> bool:
    return any(each.ambiguous and ("hint", each.hint) in failure.details for each in KNOWN_ERRORS)


def _after_a_wait(
    verdict: Verdict, failures: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """These ranks failed alike. Had another rank let them down just before?"""
    first = failures[0]
    skipping = collectives.Record(evidence).absent_from_last(first.rank)
    if not (skipping or first.waited):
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
    has_left = set(absent) <= set(hang.ranks_that_are(Activity.LEFT))
    is_recorded = absent and set(absent) <= set(skipping) and (first.waited or has_left)
    if is_recorded or (never_moved and gave_up and not hang.record.has_subgroups):
        return _held_up(list(waiters.values()), [], evidence, ending)
    if skipping:
        note = f"{evidence.name(skipping)} never entered its last collective, so that had failed"
    elif never_moved or (snapshot and gave_up):
        note = f"it had just waited {first.waited} s, perhaps in vain for {evidence.name(absent)}"
    else:
        return verdict
    return verdict._replace(certain=False).with_detail("note", note)


def _without_failure(evidence: Evidence, ending: Ending) -> Verdict:
    crashed = [each for each in evidence.failures.values() if each.kind is Kind.SHUTDOWN]
    if crashed:
        return _blame(crashed[0], crashed, evidence, ending)
    # Of a rank that the supervisor could not reach, the launcher's status is the only news.
    unheard = set(evidence.running())
    if unheard and (ending.launcher_status or not unheard <= evidence.unreachable):
        return _launcher_gave_up(evidence, ending)
    if ending.launcher_status:  # MPI's launchers have rules of their own, such as MPI_Finalize
        cause = f"the ranks ended well, but the launcher with status {ending.launcher_status}"
        return Verdict("launcher", ending.launcher_status, cause)
    if len(evidence.finished) + len(unheard) < evidence.world_size:
        return _stopped([], evidence, ending)
    hidden = [each for each in evidence.failures.values() if each.kind is Kind.HIDDEN]
    if hidden:
        cause = f"the commands ended with status 0, but Python failed inside: {hidden[0].cause}"
        where = evidence.name(failure.rank for failure in hidden)
        return Verdict("success", 0, cause, details=(("where", where),))
    if evidence.stopping:
        return Verdict("stopped", 0, "stopped for time: should_stop() was true")
    return Verdict("success", 0, f"all {evidence.world_size:,} ranks ended well")


def _killed_by_launcher(evidence: Evidence, ending: Ending) -> Verdict | None:
    """Launchers kill all agents for one rank's sake, and Slurm calls that a cancellation."""
    status = ending.launcher_status or 1
    finished = set(evidence.finished)
    for rank in sorted(evidence.aborts, key=lambda rank: evidence.seconds[Aborted, rank]):
        # A program may print such words too, from a log or from an MPI job of its own.
        if ending.seconds - evidence.seconds[Aborted, rank] < ABORT_TAKES and rank not in finished:
            host = evidence.host_of(rank)
            return Verdict(
                "error", status, "it aborted MPI", rank=rank, host=host, signature="abort"
            )
    if not evidence.running():
        return None
    said = [find(Meaning.OUT_OF_MEMORY, line) for line in evidence.launcher_lines]
    if any(said):
        hosts = [found["host"] for found in said if found and found.lastgroup]
        ranks = evidence.running_on(hosts[0]) if hosts else []
        cause = "out of memory, says Slurm: ask for more, or use less"
        if not ranks:
            return Verdict("error", KILLED_STATUS, cause, certain=False)
        host = evidence.host_of(ranks[0])
        return Verdict(
            "error", KILLED_STATUS, cause, rank=ranks[0], host=host, signature="out of memory"
        )
    if ending.cancelled and any(find(Meaning.PMI_ERROR, line) for line in evidence.launcher_lines):
        cause = "Slurm killed the step for PMIx, as it does when a rank aborts MPI"
        return Verdict("launcher", status, cause, certain=False)
    # Open MPI 5 aborts in silence. The end of a job differs: it begins with a SIGTERM.
    is_sudden = ending.cancelled and not ending.agents_signal and not ending.node_failed
    job_ended = any(find(Meaning.JOB_ENDED, line) for line in evidence.launcher_lines)
    if is_sudden and not job_ended and any(agent.pmix for agent in evidence.agents.values()):
        cause = "Slurm killed the step without warning, as it does when a rank aborts MPI"
        note = ("note", "scancel of the step looks the same, and Slurm names no rank")
        return Verdict("launcher", status, cause, certain=False, details=(note,))
    return None


def _killed_alone(evidence: Evidence) -> list[int]:
    """The ranks of the one agent for whose death Open MPI 5, or srun with PMIx, stops the rest."""
    lines, agents = list(evidence.launcher_lines), sorted(evidence.agents)
    before = itertools.takewhile(lambda line: not find(Meaning.CANCELLED, line), lines)
    found = find(Meaning.ONE_TASK_KILLED, " ".join(before))  # Open MPI wraps its lines
    are_more_killed = sum(bool(find(Meaning.TASK_KILLED, line)) for line in lines) > 1
    all_started = len(evidence.reported_hosts) == evidence.world_size
    if not found or are_more_killed or not all_started or len(agents) <= max(int(found["task"]), 1):
        return []
    ranks = evidence.ranks_of(agents[int(found["task"])])
    return [rank for rank in ranks if rank not in evidence.ended]


def _after(seconds: float) -> str:
    minutes = int(seconds // 60)
    span = f"{seconds:.0f} s" if minutes < 10 else f"{minutes // 60} h {minutes % 60} min"
    return f"{span.removeprefix('0 h ')} after the start"


def _the_rest(evidence: Evidence, named: int) -> list[tuple[str, str]]:
    rest = evidence.world_size - named - len(evidence.finished)
    if rest <= 0:
        return []
    if rest == 1:
        return [("then", "1 rank was stopped or lost its connection to it")]
    return [("then", f"{rest:,} ranks were stopped or lost their connection to it")]


def signature(failure: Failed) -> str:
    """Equal for ranks that fail alike, though their messages hold their own numbers."""
    cause = failure.cause
    if not is_plain_exit(failure):
        cause = re.sub(r"0x[\da-f]+|\d+", "#", cause)
    return f"{cause} {user_place(failure.stack) or ''}"


def _blame(first: Failed, own: list[Failed], evidence: Evidence, ending: Ending) -> Verdict:
    alike: dict[str, list[Failed]] = {signature(first): [first]}
    for failure in own:
        # What a rank does on our SIGTERM is no news, unless it was already failing the same way.
        key = signature(failure)
        if failure.rank != first.rank and (not failure.late or key in alike):
            alike.setdefault(key, []).append(failure)
    named = sum(map(len, alike.values()))
    details = _place_lines(first, evidence, ending)
    same = [failure.rank for failure in alike.pop(signature(first))]
    is_hardware = first.kind is Kind.HARDWARE
    everywhere = len(same) == evidence.world_size > 1 and not is_hardware
    if everywhere:
        text = (
            f"all {len(same):,} ranks failed this way, so the fault is the program's, not a node's"
        )
        details.append(("same", text))
    elif same[1:]:
        details.append(("same", evidence.name(same[1:])))
    others = list(alike.values())
    for group in others[:MOST_OTHERS]:
        ranks = evidence.name(failure.rank for failure in group)
        details.append(("also", f"{ranks}: {group[0].cause}"))
    if rest := others[MOST_OTHERS:]:
        ranks = count(sum(map(len, rest)), "rank")
        details.append(("also", f"{ranks} failed in {count(len(rest), 'other way')}"))
    return Verdict(
        kind="port" if first.kind is Kind.PORT else "error",
        status=first.status,
        cause=first.cause,
        rank=first.rank,
        host=evidence.host_of(first.rank),
        certain=not everywhere and len(evidence.hosts_of(same)) == 1,
        signature="" if is_hardware else signature(first),
        details=(*details, *_the_rest(evidence, named)),
    )


def _place_lines(failure: Failed, evidence: Evidence, ending: Ending) -> list[tuple[str, str]]:
    place = user_place(failure.stack)
    when = _after(evidence.seconds.get((Failed, failure.rank), ending.seconds))
    lines = [("at", f"{evidence.show(place)}, {when}") if place else ("when", when)]
    if signal_of(failure.status) and len(failure.stack) > 1:  # a crash has no traceback above
        frames = map(evidence.show, failure.stack[-MOST_FRAMES:])
        lines += zip(["stack", *[""] * MOST_FRAMES], frames, strict=False)
    else:
        lines += innermost_frame(failure.stack, evidence)
    return [*lines, *failure.details]


def _stopped(own: list[Failed], evidence: Evidence, ending: Ending) -> Verdict:
    number = ending.signal or (0 if ending.cancelled else ending.agents_signal)
    cause = f"stopped by {signal_name(number) if number else 'the scheduler'}"
    if number == signal.SIGINT:
        cause += " (Ctrl-C)"
    verdict = Verdict("stopped", 128 + (number or signal.SIGTERM), cause)
    if raised := next((failure for failure in own if failure.stack), None):  # while saving, perhaps
        return verdict.with_detail("then", f"{evidence.name([raised.rank])}: {raised.cause}")
    # After Slurm's --signal=TERM@N, ranks that save and end well give srun the status 0.
    statuses = [ended.status for ended in evidence.ended.values()]
    if not (ending.signal or ending.cancelled) and statuses.count(0) == evidence.world_size:
        return verdict._replace(status=0)
    return verdict


def _vanished(ranks: Collection[int], evidence: Evidence, ending: Ending) -> Verdict:
    hosts = evidence.hosts_of(ranks)
    lost = ("lost", f"{evidence.name(ranks)}, noticed {_after(ending.seconds)}")
    return Verdict(
        kind="lost",
        status=KILLED_STATUS,
        cause="vanished: the node died or was cut off, or its agent was killed",
        rank=min(ranks),
        host=hosts[0],
        details=(lost, *_the_rest(evidence, len(ranks))),
        lost_hosts=tuple(hosts),
    )


def _launcher_gave_up(evidence: Evidence, ending: Ending) -> Verdict:
    """The launcher ended while some ranks had not been heard to."""
    missing, status = evidence.running(), ending.launcher_status or 1
    if lost := _lost_ranks(evidence):
        return _vanished(lost, evidence, ending)
    unstarted = [rank for rank in missing if rank not in evidence.reported_hosts]
    cause = f"the launcher ended with status {status}"
    if len(unstarted) == evidence.world_size:
        cause += " before it started any rank"
    elif unstarted:
        cause += f", and never started {evidence.name(unstarted)}"
    else:
        cause += f" while {evidence.name(missing)} still ran"
    hint = "the launcher's own messages are above; `ezpz doctor` checks the set-up"
    return Verdict("launcher", status, cause, certain=False, details=(("hint", hint),))


def _lost_ranks(evidence: Evidence) -> list[int]:
    """The ranks for whose sake the launcher gave up, if the evidence shows which."""
    missing = [
        rank
        for rank in evidence.running()
        if rank in evidence.reported_hosts and rank not in evidence.unreachable
    ]
    # A guard reports its agent's death only from a node that lives.
    alive = set(evidence.hosts_of(evidence.killed))
    dead = [rank for rank in missing if evidence.host_of(rank) not in alive]
    if alive and len(evidence.hosts_of(dead)) == 1:
        return dead
    named = [find(Meaning.TASK_KILLED, line) for line in evidence.launcher_lines]
    hosts = {first_host(found["host"]) for found in named if found}
    if len(hosts) == 1 and (ranks := evidence.running_on(*hosts)):
        return ranks
    is_one_host = len(evidence.hosts_of(missing)) == 1
    return missing if evidence.ended and is_one_host else []


def _held_up(
    suffered: list[Failed], own: list[Failed], evidence: Evidence, ending: Ending
) -> Verdict:
    """Ranks waited in vain, or lost a rank that had reported no failure of its own."""
    hang = Hang(evidence)
    status = suffered[0].status if suffered else TIMEOUT_STATUS
    if unreported := _unreported_failures(hang):
        first = unreported[0]
        return _blame(first._replace(status=first.status or status), unreported, evidence, ending)
    if suffered and not evidence.snapshots and evidence.running() and ending.launcher_status:
        return _launcher_gave_up(evidence, ending)
    kinds = {failure.kind for failure in suffered}
    connection_lost = bool(kinds) and kinds <= {Kind.LOST, Kind.NETWORK}
    finding = hang.find(connection_lost)
    if Kind.MISMATCH in kinds and not hang.stuck:
        finding = hang.describe()
    if own and own[0].rank in finding.ranks and connection_lost:
        return _blame(own[0], own, evidence, ending)  # it was on its way out when we stopped it
    if connection_lost and not finding.ranks and not hang.ranks_that_are(Activity.LEFT):
        return _network(suffered, hang, ending)
    if not suffered and hang.longest_wait() < min(ending.idle_limit / 2, SURELY_STUCK) - 1:
        finding = finding._replace(ranks=[], text="the ranks were silent, but not stuck")
    why = ("why", f"{_trigger(suffered, evidence, ending)}, {_after(ending.seconds)}")
    if not finding.ranks:
        hints = [line for failure in suffered[:1] for line in failure.details]
        unclear = ("note", "the evidence is unclear, so no rank is blamed")
        details = (why, *hints, *hang.where_lines(), unclear)
        return Verdict("hang", status, finding.text, certain=False, details=details)
    return Verdict(
        kind="hang",
        status=status,
        cause=finding.text,
        rank=finding.ranks[0],
        host=evidence.host_of(finding.ranks[0]),
        certain=len(evidence.hosts_of(finding.ranks)) == 1,
        signature=finding.signature,
        details=(*finding.details, why, *hang.where_lines()),
    )


def _unreported_failures(hang: Hang) -> list[Failed]:
    """Errors of the ranks' own that clean-up code or a wrapper kept from ending them."""
    evidence, left = hang.evidence, set(hang.ranks_that_are(Activity.LEFT))
    found = [
        each for each in evidence.failures.values() if each.kind in (Kind.HIDDEN, Kind.SHUTDOWN)
    ]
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
    """A connection broke, though no rank had ended or left."""
    evidence = hang.evidence
    first = min(suffered, key=lambda failure: failure.kind is not Kind.NETWORK)
    host, peer = evidence.host_of(first.rank), "another node"
    if address := re.search(r"\b\d{1,3}(?:\.\d{1,3}){3}\b", first.cause):
        owners = [rank for rank, each in evidence.snapshots.items() if address[0] in each.addresses]
        hosts = evidence.hosts_of(owners)
        peer = f"{hosts[0]} ({address[0]})" if len(hosts) == 1 else address[0]
    note = f"no rank had ended before, so the fault may be on {host}, on {peer}, or between them"
    return Verdict(
        kind="network",
        status=first.status,
        cause=f"network error: {first.cause}",
        rank=first.rank,
        host=host,
        certain=False,
        details=(*_place_lines(first, evidence, ending), ("note", note)),
    )
