"""What the supervisor says about a job that goes on: late ranks, silent nodes, long waits."""

import enum
import math
from collections.abc import Callable

from ezpz.common.text import listing
from ezpz.common.watching import Watching
from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.groups import Standing
from ezpz.diagnosis.hang import Hang
from ezpz.plan.limits import Limits
from ezpz.supervisor.actions import Action, AnswerStacks, Say, Warn
from ezpz.supervisor.heartbeats import Heartbeats
from ezpz.supervisor.snapshots import SnapshotRound

# NCCL's watchdogs log one after another. Their ranks are looked at no more often than this.
WATCHDOG_PAUSE = 30.0
# Ranks that have all stood still for this long bear a watchdog's words out. An error can come
# before they have, so they are looked at again, so many seconds after the look before.
STUCK_AFTER, LOOKS_AGAIN = 5.0, (6.0, 15.0)


class Topic(enum.Enum):
    """Each is spoken of once."""

    UNSTARTED = enum.auto()
    RENDEZVOUS = enum.auto()
    LONG_WAIT = enum.auto()
    SILENCE = enum.auto()
    WATCHDOG = enum.auto()


class Notices:
    def __init__(
        self,
        evidence: Evidence,
        heartbeats: Heartbeats,
        limits: Limits,
        do: Callable[[Action], None],
    ) -> None:
        self._evidence, self._heartbeats, self._limits, self._do = evidence, heartbeats, limits, do
        self.round: SnapshotRound | None = None
        self.requests: list[str] = []  # of `ezpz stacks`
        self._raised: set[Topic] = set()
        self._due: list[Topic] = []  # when the round is over
        self._first_arrival: float | None = None
        self._last_watchdog = -WATCHDOG_PAUSE
        self._silent_hosts: list[str] = []
        self._doubts_watchdog = False
        self._pauses_left: list[float] = []
        self._next_look = math.inf
        self._watching = Watching("warnings and stacks", lambda text: do(Warn(text)))

    def on_long_wait(self) -> None:
        self._raise(Topic.LONG_WAIT)

    def on_watchdog(self, now: float) -> None:
        """Look now, while all ranks live. The watchdog aborts its rank up to a minute later.

        The words may be from an old log, so this first look must not disturb the ranks.
        """
        if now >= self._last_watchdog + WATCHDOG_PAUSE:
            self._last_watchdog, self._pauses_left = now, [*LOOKS_AGAIN]
            self._look_for_watchdog(now)

    def _look_for_watchdog(self, now: float) -> None:
        self._doubts_watchdog, self._next_look = True, math.inf
        self._start_round(now, final=False)

    def review(self, now: float, silence: float) -> None:
        with self._watching:
            self._review(now, silence)

    def _review(self, now: float, silence: float) -> None:
        self._name_late_ranks(now)
        self.name_silent_nodes(now)
        if silence > self._limits.silent_after:
            self._raise(Topic.SILENCE)
        if self.round and self.round.is_over(now):
            self.round = None
            doubted, self._doubts_watchdog = self._doubts_watchdog, False
            if doubted and self._are_all_stuck():
                self._raise(Topic.WATCHDOG)
                self._start_round(now, final=True)
                return
            if doubted and self._pauses_left:
                self._next_look = now + self._pauses_left.pop(0)
            elif doubted:
                self._raise(Topic.WATCHDOG)
            self._report(silence)
        elif not self.round and now >= self._next_look:
            self._look_for_watchdog(now)
        elif not self.round and (self._due or self.requests):
            self._start_round(now, final=False)

    def answer_requests(self) -> None:
        requests, self.requests = self.requests, []
        if requests:
            with self._watching:
                self._do(AnswerStacks(requests, Hang(self._evidence.innermost).stacks_report()))

    def _are_all_stuck(self) -> bool:
        world = self._evidence.innermost
        stills = [each.still for each in world.snapshots.values() if each.still is not None]
        return min(stills, default=0) >= STUCK_AFTER and bool(Hang(world).waiting)

    def _start_round(self, now: float, final: bool) -> None:
        self.round = SnapshotRound(self._evidence, now, final)
        self._do(self.round.command)

    def _raise(self, topic: Topic) -> None:
        if self._is_first(topic):
            self._due.append(topic)

    def _is_first(self, topic: Topic) -> bool:
        is_first = topic not in self._raised
        self._raised.add(topic)
        return is_first

    def _name_late_ranks(self, now: float) -> None:
        evidence, late_after = self._evidence, self._limits.late_after
        if now > late_after and self._is_first(Topic.UNSTARTED):
            ranks = [rank for rank in evidence.running() if rank not in evidence.reported_hosts]
            if ranks:
                self._do(Warn(f"the launcher has not yet started {evidence.name(ranks)}"))
        evidence = evidence.innermost
        if evidence.arrived and self._first_arrival is None:
            self._first_arrival = now
        is_late = self._first_arrival is not None and now - self._first_arrival > late_after
        if is_late and not evidence.joined and Topic.RENDEZVOUS not in self._raised:
            self._name_absent(evidence.absent_from_rendezvous())

    def _name_absent(self, ranks: list[int]) -> None:
        if self._is_first(Topic.RENDEZVOUS) and ranks:
            waits = f"after {self._limits.late_after:g} s the rendezvous still waits for"
            hint = "`ezpz stacks` shows where they are"
            self._do(Warn(f"{waits} {self._evidence.innermost.name(ranks)}; {hint}"))

    def name_silent_nodes(self, now: float) -> None:
        late_after = self._limits.late_after
        hosts = self._evidence.hosts_of(self._heartbeats.silent(now, late_after))
        before, after = set(self._silent_hosts), set(hosts)
        if new := [host for host in hosts if host not in before]:
            silent = f"{'has' if len(new) == 1 else 'have'} been silent for {late_after:g} s"
            self._do(Say(f"warning: {listing(new)} {silent}; the job goes on"))
        if back := [host for host in self._silent_hosts if host not in after]:
            self._do(Say(f"{listing(back)} {'is' if len(back) == 1 else 'are'} back"))
        self._silent_hosts = hosts

    def _report(self, silence: float) -> None:
        self.answer_requests()
        due, self._due = self._due, []
        if not due:
            return
        hang = Hang(self._evidence.innermost)
        if Topic.SILENCE in due:
            heading = f"no output for {silence:.0f} s. The job goes on; its ranks are here:"
            self._do(Say("\n".join([heading, *hang.stacks_report()])))
        if Topic.WATCHDOG in due:
            self._do(Say(self._who_waits("NCCL's watchdog has reported a fault", hang)))
        elif Topic.LONG_WAIT in due and hang.at_rendezvous():
            self._name_absent(sorted(hang.ranks_that_are(Standing.BUSY)))
        elif Topic.LONG_WAIT in due and hang.waiting:
            waited = f"ranks have waited {self._limits.late_after:g} s in one collective"
            self._do(Say(self._who_waits(f"{waited}; the job goes on", hang)))

    def _who_waits(self, heading: str, hang: Hang) -> str:
        finding = hang.find()
        if finding.ranks:
            first = f"  for   {hang.evidence.name(finding.ranks)}"
        else:
            first = f"  seen  {finding.text}"
        where = [f"  {label} {text}" for label, text in hang.where_lines()]
        return "\n".join([heading, first, *where])
