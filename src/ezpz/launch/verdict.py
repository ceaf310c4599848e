"""From the evidence to a few lines that name the rank, the host and the cause."""

import re
import signal
from collections.abc import Collection
from typing import NamedTuple

from ezpz.launch import hang
from ezpz.launch.evidence import Evidence, Failure
from ezpz.launch.signals import signal_name
from ezpz.launch.stack import user_place

IDLE_STATUS = 124
MOST_OTHERS, MOST_FRAMES = 4, 6
# How launchers name a host or a rank that they lost.
_LOST_HOST = re.compile(
    r"error: (\S+): tasks? \S+ Killed|Remote daemon:.* on node (\S+)"
    r"|on node (\S+) exited on signal 9|RUNNING AT (\S+)"
)
# An abort ends a launch within this many seconds; older words of one were only text.
ABORT_TAKES = 30


class Ending(NamedTuple):
    """What the supervisor itself saw."""

    seconds: float = 0
    launcher_status: int = 0
    signal: int = 0  # that told the launch to end
    cancelled: bool = False  # by the scheduler: scancel, or the wall time
    node_failed: bool = False  # says Slurm, which then cancels the step
    idle_limit: float = 0  # set if the launch was ended for its silence


class Verdict(NamedTuple):
    kind: str  # success, error, port, hang, lost, launcher or stopped
    status: int
    cause: str = ""
    rank: int | None = None
    host: str = ""
    certain: bool = True
    signature: str = ""  # equal for the same error on another rank or host
    details: tuple[tuple[str, str], ...] = ()
    lost_hosts: tuple[str, ...] = ()  # a switch or a chassis takes several with it

    def lines(self) -> list[str]:
        first = "" if self.rank is None else f"first failure: rank {self.rank} on {self.host}: "
        return [f"ezpz: {first}{self.cause}", *(f"  {key:5} {text}" for key, text in self.details)]


def decide(evidence: Evidence, ending: Ending) -> Verdict:
    failures = list(evidence.failures.values())
    own = [failure for failure in failures if failure.kind in ("error", "port")]
    first = next((failure for failure in own if not failure.late), None)
    told_to_end = (ending.signal or ending.cancelled) and not (
        ending.node_failed and evidence.vanished
    )
    # A scheduler's SIGTERM can reach a rank before it reaches us.
    if first and not (told_to_end and first.status == 128 + signal.SIGTERM):
        return _blame(first, own, evidence)
    # Launchers answer MPI_Abort by killing every agent; Slurm calls that a cancellation.
    if not ending.signal and (rank := _aborter(evidence, ending)) is not None:
        status = ending.launcher_status or 1
        return Verdict(
            "error", status, "it aborted MPI", rank, evidence.host_of(rank), True, "abort"
        )
    if told_to_end:
        return _stopped(ending.signal, own, evidence)
    if evidence.vanished:
        return _vanished(evidence.vanished, evidence, ending)
    suffered = [failure for failure in failures if not failure.late]
    idle = ending.idle_limit and len(evidence.finished) < evidence.world_size
    if idle or (suffered and (evidence.stacks or not evidence.running())):
        return _hang(suffered, own, evidence, ending)
    if evidence.running():
        return _launcher_gave_up(evidence, ending)
    if evidence.agents_signalled:
        return _stopped(evidence.agents_signalled, own, evidence)
    if ending.launcher_status:  # MPI's launchers have rules of their own, such as MPI_Finalize
        cause = f"the ranks ended well, but the launcher with status {ending.launcher_status}"
        return Verdict("launcher", ending.launcher_status, cause)
    if len(evidence.finished) < evidence.world_size:
        return _stopped(0, own, evidence)
    return Verdict("success", 0, f"all {evidence.world_size:,} ranks ended well")


def _aborter(evidence: Evidence, ending: Ending) -> int | None:
    """A program may print such words too, from a log or from an MPI job of its own."""
    for rank, seconds in evidence.aborts.items():
        if ending.seconds - seconds < ABORT_TAKES and rank not in evidence.finished:
            return rank
    return None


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


def _blame(first: Failure, own: list[Failure], evidence: Evidence) -> Verdict:
    alike: dict[tuple[str, str], list[Failure]] = {first.signature(): []}
    for failure in own:
        # What a rank does on our SIGTERM is no news, unless it was already failing the same way.
        if failure is not first and (not failure.late or failure.signature() in alike):
            alike.setdefault(failure.signature(), []).append(failure)
    named = 1 + sum(map(len, alike.values()))
    place = user_place(first.stack)
    when = _after(first.seconds)
    details = [("at", f"{place}, {when}") if place else ("when", when)]
    if first.status > 128 and len(first.stack) > 1:  # a crash has no traceback above
        frames = [str(frame) for frame in first.stack[-MOST_FRAMES:]]
        details += zip(["stack", *[""] * MOST_FRAMES], frames, strict=False)
    if first.hint:
        details.append(("hint", first.hint))
    if twins := alike.pop(first.signature()):
        details.append(("same", evidence.name(twin.rank for twin in twins)))
    others = list(alike.values())
    for group in others[:MOST_OTHERS]:
        ranks = evidence.name(failure.rank for failure in group)
        details.append(("also", f"{ranks}: {group[0].cause}"))
    if rest := others[MOST_OTHERS:]:
        details.append(
            ("also", f"{sum(map(len, rest)):,} ranks failed in {len(rest):,} other ways")
        )
    details += _the_rest(evidence, named)
    host, signature = evidence.host_of(first.rank), " ".join(first.signature())
    return Verdict(
        first.kind, first.status, first.cause, first.rank, host, True, signature, tuple(details)
    )


def _stopped(number: int, own: list[Failure], evidence: Evidence) -> Verdict:
    cause = f"stopped by {signal_name(number) if number else 'the scheduler'}"
    cause += " (Ctrl-C)" * (number == signal.SIGINT)
    raised = next((failure for failure in own if failure.stack), None)  # while saving, perhaps
    details = (("then", f"{evidence.name([raised.rank])}: {raised.cause}"),) if raised else ()
    return Verdict("stopped", 128 + (number or signal.SIGTERM), cause, details=details)


def _vanished(ranks: Collection[int], evidence: Evidence, ending: Ending) -> Verdict:
    cause = "vanished: the node died or was cut off, or its agent was killed"
    details = [("lost", f"{evidence.name(ranks)}, noticed {_after(ending.seconds)}")]
    details += _the_rest(evidence, len(ranks))
    rank = min(ranks)
    status = 128 + signal.SIGKILL
    hosts = tuple(dict.fromkeys(map(evidence.host_of, sorted(ranks))))
    return Verdict("lost", status, cause, rank, hosts[0], details=tuple(details), lost_hosts=hosts)


def _launcher_gave_up(evidence: Evidence, ending: Ending) -> Verdict:
    """The launcher ended while some ranks had not been heard to."""
    said, missing = "\n".join(evidence.launcher_said), evidence.running()
    status = ending.launcher_status or 1
    named = _LOST_HOST.search(said)
    if named and (lost := evidence.running_on("".join(named.groups("")))):
        return _vanished(lost, evidence, ending)
    if evidence.ended and len({evidence.host_of(rank) for rank in missing}) == 1:
        return _vanished(missing, evidence, ending)
    unstarted = [rank for rank in missing if rank not in evidence.reported_hosts]
    if len(unstarted) == evidence.world_size:
        cause = f"the launcher ended with status {status} before it started any rank"
    elif unstarted:
        cause = (
            f"the launcher ended with status {status}, and never started {evidence.name(unstarted)}"
        )
    else:
        cause = f"the launcher ended with status {status} while {evidence.name(missing)} still ran"
    hint = "the launcher's own messages are above; `ezpz doctor` checks the set-up"
    return Verdict("launcher", status, cause, certain=False, details=(("hint", hint),))


def _hang(
    suffered: list[Failure], own: list[Failure], evidence: Evidence, ending: Ending
) -> Verdict:
    """Ranks waited in vain, or lost a rank that reported no failure of its own."""
    groups = hang.group_ranks(evidence)
    odd, clear = hang.find_odd_group(groups, evidence)
    rank, others = odd.ranks[0], [group for group in groups if group is not odd]
    if own and own[0].rank in odd.ranks and "timeout" not in evidence.kinds and suffered:
        return _blame(own[0], own, evidence)  # it was on its way out when we stopped it
    if ending.idle_limit:
        status, trigger = IDLE_STATUS, f"no output for {ending.idle_limit:g} s"
    else:
        status, trigger = (
            suffered[0].status,
            f"rank {suffered[0].rank}: {suffered[0].cause.partition('. ')[0]}",
        )
    if not clear:
        cause = f"the evidence is unclear; this rank is {odd.where()} ({trigger})"
    elif odd.state:
        cause = f"{odd.state}, while the others needed it"
    elif rank in evidence.absent_from_rendezvous() or hang.is_at_rendezvous(others):
        cause = f"never reached the rendezvous: it is {odd.where()}"
    else:
        cause = f"hangs {odd.where()}"
    details = [("why", f"{trigger}, {_after(ending.seconds)}")] if clear else []
    for group in groups[: hang.MOST_GROUPS]:
        details.append(("where", f"{evidence.name(group.ranks)}: {group.where()}"))
    if rest := groups[hang.MOST_GROUPS :]:
        details.append(("where", f"the rest are at {len(rest):,} other places"))
    host = evidence.host_of(rank)
    # A swap needs one host, not merely one place.
    certain = clear and all(evidence.host_of(other) == host for other in odd.ranks)
    return Verdict("hang", status, cause, rank, host, certain, odd.where(), tuple(details))
