"""The decisions of one attempt, as a state machine. It has no clock, socket or process.

Only a fact leaves RUNNING: a rank's end in failure, the word of the scheduler or the launcher, the
user's limit or signal, or ranks that are shown to wait in vain for one that has an error.

RUNNING ---a rank fails--------> SETTLING ---+
   |-----ranks wait in vain----> COLLECTING -+-> STOPPING -> AFTERMATH -> DONE
   +-----a signal, a lost node --------------+
"""

import enum
import signal

from ezpz.cluster.hosts import first_host
from ezpz.common.processes import signal_name
from ezpz.common.signals import WARNINGS
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.diagnosis.launcher_end import signalled_alone
from ezpz.diagnosis.patterns import Meaning, find
from ezpz.plan.limits import SETTLE, Limits
from ezpz.protocol import messages, plain
from ezpz.protocol.messages import OWN_FAULTS, SUFFERED, Event, Kind
from ezpz.supervisor.actions import Action, KeepUsage, RecordVerdict, Say, SignalLauncher, Warn
from ezpz.supervisor.heartbeats import Heartbeats
from ezpz.supervisor.launcher_process import LAUNCHER_GRACE
from ezpz.supervisor.lingering import LingeringRanks
from ezpz.supervisor.notices import Notices
from ezpz.supervisor.saves import Saves
from ezpz.supervisor.snapshots import SnapshotRound
from ezpz.supervisor.stalls import StillRanks

# After a failure, the others get `Limits.settle` to fail the same way, and each that does starts
# that time again, up to this long in all.
LONGEST_SETTLE = 10.0
# Among this many ranks, an error that all have shows a second time sooner.
WIDE_JOB, WIDE_SETTLE = 256, 0.8
# Each of NCCL's watchdogs counts from its own rank's call, so they log seconds apart.
WATCHDOGS_TAKE = 5.0
# Bad news about some agents waits this long for the same about the rest, or for its cause: a
# rank that lost its connection can be heard from before the rank that it lost.
NEWS_TAKES = 2.0
# After the launcher has killed its agents, their guards report from the nodes that live.
GUARDS_TAKE = 4.0
NOTICE_INTERVAL = 0.2


class Phase(enum.Enum):
    RUNNING = enum.auto()
    SETTLING = enum.auto()  # a rank has failed; others may be about to
    COLLECTING = enum.auto()  # snapshots, before a job that hangs is ended
    STOPPING = enum.auto()
    AFTERMATH = enum.auto()  # the launcher has ended, and some agents did not finish
    DONE = enum.auto()


class Supervision:
    """Feed it with the `on_*` methods and `tick`, and carry out its `actions`."""

    def __init__(self, evidence: Evidence, limits: Limits, heartbeat: float) -> None:
        self.evidence, self.limits = evidence, limits
        self.phase = Phase.RUNNING
        self.ending = Ending()
        self.actions: list[Action] = []
        self.warned_of_the_end = False
        # `now` stands still while the supervisor is suspended, so that nobody is blamed for a
        # silence that was its own. `seconds` is for people.
        self.now = self.seconds = 0.0
        self.heartbeats = Heartbeats(heartbeat)
        self.notices = Notices(evidence, self.heartbeats, limits, self.actions.append)
        self.saves = Saves(evidence, limits.save, self.actions.append)
        self._lingering = LingeringRanks(evidence, self.actions.append)
        self._still = StillRanks(evidence, limits.stall, self.actions.append)
        self._entered = self._deadline = 0.0  # of the phase
        self._time_to_stop = 0.0  # that the agents still get after a save
        self._last_output = self._last_start = self._next_notice = 0.0
        self._first_seen: dict[type[Event], float] = {}  # of bad news that needs time to ripen
        self._round: SnapshotRound | None = None
        self._finished: set[int] = set()  # agents
        self._launcher_told = False

    @property
    def agents_gone(self) -> int:
        return len(self._finished)

    def on_heard(self, agent: int) -> None:
        if agent not in self._finished:
            self.heartbeats.hear(agent, self.now)
            if agent in self.evidence.unreachable:
                self.evidence.unreachable.difference_update(self.evidence.ranks_of(agent))

    def on_disconnected(self, agent: int) -> None:
        self.heartbeats.disconnect(agent, self.now)

    def on_output(self) -> None:
        self._last_output = self.now

    def on_event(self, event: Event) -> None:
        if not 0 <= event.rank < self.evidence.world_size or self._follows_our_signal(event):
            return
        self.evidence.add(event, self.seconds)
        match event:
            case messages.OfWorker():
                self._on_worker(event)
            case messages.Started():
                self._last_output = self._last_start = self.now
            case messages.Failed() if not event.pending:
                self._on_failure(event)
            case messages.Snapshot() | messages.Ended():
                rounds = self._round, self.notices.round, self._lingering.round, self._still.round
                for each in filter(None, rounds):
                    each.on_answer(event.rank)
            case messages.Signalled():
                self._on_agent_signalled(event)
            case messages.Finished() | messages.AgentKilled():
                self._on_agent_gone(event)
            case _:
                self._on_report(event)

    def _on_report(self, event: Event) -> None:
        match event:
            case messages.Usage():
                self.actions.append(KeepUsage(event, self.evidence))
            case messages.Grouped() | messages.Wrote():
                self.actions.append(event)
            case messages.Notice():
                self._on_notice(event)
            case messages.Writing():
                self.saves.add(event)
            case messages.Lingering():
                self._lingering.add(event, self.now)
            case messages.Waiting() | messages.TimedOut() if self.phase is Phase.RUNNING:
                self._on_waiting(event)

    def _on_worker(self, news: messages.OfWorker) -> None:
        """A worker's failure stops nothing, as its launcher may start it again."""
        event = news.event
        is_too_late = isinstance(event, messages.Snapshot) and self.phase is Phase.STOPPING
        if not 0 <= event.rank < news.world_size or is_too_late:
            return
        world = self.evidence.add_of_worker(news, self.seconds)
        match event:
            case messages.Failed() if world.failures.keys() == {event.rank} and not event.late:
                # Look now, as the launcher is about to end the others.
                self.actions.append(messages.TakeSnapshot(final=True))
            case messages.Usage():
                self.actions.append(KeepUsage(event, world))
            case messages.Notice():
                self._on_notice(event, world)
            case messages.Waiting() | messages.TimedOut() if self.phase is Phase.RUNNING:
                self._on_waiting(event)

    def on_signal(self, number: int) -> None:
        """One that reached the supervisor."""
        if number in WARNINGS:
            self.warned_of_the_end = True
            self._pass_warning(number)
            return
        is_repeated = bool(self.ending.signal)
        if number != signal.SIGINT and self.phase is not Phase.STOPPING:
            self._say_stopping(number)
        self.ending = self.ending._replace(signal=self.ending.signal or number)
        if is_repeated:
            if number == signal.SIGINT:
                self._stop(signal.SIGKILL, 0, after_saves=False)
        elif number == signal.SIGINT:
            self._stop(signal.SIGINT, self.limits.grace, after_saves=False)
        elif number == signal.SIGPIPE:
            self._stop(signal.SIGTERM, self.limits.grace)
        else:
            self._stop(signal.SIGTERM, self.limits.saving_grace, after_saves=False)

    def on_launcher_line(self, line: str) -> None:
        evidence = self.evidence
        if said := plain.read_line(line):
            self._on_plain_line(said)
            return
        evidence.add_launcher_line(line, self.seconds)
        if self._launcher_told:  # what follows is our own doing
            return
        if down := find(Meaning.NODE_DOWN, line):
            # Slurm kills that node's ranks too, and their agents may have told us so first.
            ranks = evidence.running() + evidence.died_of_sigkill()
            evidence.vanished.update(evidence.on_host(ranks, first_host(down["host"])))
            self.ending = self.ending._replace(node_failed=True)
        if find(Meaning.CANCELLED, line) and not self.ending.cancelled:
            self.ending = self.ending._replace(cancelled=True)
            self.actions.append(RecordVerdict())

    def on_launcher_ended(self, status: int) -> None:
        if self.phase in (Phase.AFTERMATH, Phase.DONE):
            return
        if self.phase is Phase.RUNNING and not status:
            self.notices.name_silent_nodes(self.now)  # one may have come back just now
        self._note_the_time()
        self.ending = self.ending._replace(launcher_status=status)
        is_explained = self.phase in (Phase.SETTLING, Phase.STOPPING) or self.evidence.vanished
        if self.heartbeats and not is_explained:
            self._enter(Phase.AFTERMATH, GUARDS_TAKE)
        else:
            self._enter(Phase.DONE, 0)

    def tick(self, elapsed: float, seconds: float, output_blocked: bool = False) -> None:
        """`elapsed` is the time spent listening since the last call."""
        self.now, self.seconds = self.now + elapsed, seconds
        if output_blocked:  # a slow reader is no silence, and the ranks' last words wait for it
            self._last_output = self.now
            if self.phase is Phase.STOPPING and not self.ending.signal:
                self._deadline += elapsed
        if self.saves:
            self.saves.forget(self.heartbeats.silent(self.now, self.limits.late_after))
            self.saves.tend(self.now)
        if self.phase is Phase.RUNNING:
            self._watch()
        elif self.phase is Phase.SETTLING:
            self._settle()
        elif self.phase is Phase.COLLECTING:
            self._collect()
        elif self.phase is Phase.STOPPING:
            self._see_the_stop_through()
        elif self.now >= self._deadline or not self.heartbeats:
            self._enter(Phase.DONE, 0)

    def _enter(self, phase: Phase, duration: float) -> None:
        self.phase, self._entered, self._deadline = phase, self.now, self.now + duration

    def _note_the_time(self) -> None:
        self.ending = self.ending._replace(seconds=self.ending.seconds or self.seconds)

    def _follows_our_signal(self, event: Event) -> bool:
        """A handler for SIGTERM may call collectives, as Lightning's does. They prove nothing."""
        if not isinstance(event, messages.Snapshot) or self.phase is not Phase.STOPPING:
            return False
        failure = self.evidence.failures.get(event.rank)
        return not failure or failure.late

    def _is_ripe(self, news: type[Event]) -> bool:
        return news in self._first_seen and self.now > self._first_seen[news] + NEWS_TAKES

    def _on_failure(self, failed: messages.Failed) -> None:
        is_wide = self.evidence.world_size > WIDE_JOB
        settle = min(self.limits.settle, WIDE_SETTLE) if is_wide else self.limits.settle
        if failed.kind in OWN_FAULTS and not failed.late:
            if self.phase in (Phase.RUNNING, Phase.COLLECTING):
                self._note_the_time()
                self._enter(Phase.SETTLING, 0 if failed.kind is Kind.PORT else settle)
                self.saves.prepare()
                # Meanwhile, the others' records may show that one of them had let it down.
                if failed.kind is Kind.ERROR and settle >= SETTLE and not self._round:
                    self.evidence.forget_snapshots()
                    self.actions.append(messages.TakeSnapshot(final=True))
            elif self.phase is Phase.SETTLING:
                self._deadline = min(self.now + settle, self._entered + LONGEST_SETTLE)
        elif failed.kind in SUFFERED and not failed.late:
            self._first_seen.setdefault(messages.Failed, self.now)
        elif failed.kind is Kind.SHUTDOWN and self.phase is Phase.RUNNING:
            self._on_notice(messages.Notice(failed.rank, f"was {failed.cause}", names_rank=True))

    def _on_notice(self, notice: messages.Notice, world: Evidence | None = None) -> None:
        subject = (world or self.evidence).name([notice.rank]) if notice.names_rank else ""
        self.actions.append(Warn(notice.text, subject))

    def _on_waiting(self, event: messages.Waiting | messages.TimedOut) -> None:
        if isinstance(event, messages.TimedOut):
            self.notices.on_watchdog(self.now)
        elif not event.sure:
            self._still.is_due |= event.seconds == self.limits.stall
        elif event.seconds == self.limits.stall:
            self._on_stall()
        else:
            self.notices.on_long_wait()

    def _on_stall(self) -> None:
        self.ending = self.ending._replace(stall_limit=self.limits.stall)
        self._begin_collecting()

    def _on_agent_signalled(self, event: messages.Signalled) -> None:
        if event.signal in WARNINGS:
            self.warned_of_the_end = True
            return
        self._first_seen.setdefault(messages.Signalled, self.now)
        if self.phase is Phase.RUNNING and not self.ending.agents_signal:
            self._say_stopping(event.signal)
            self.ending = self.ending._replace(agents_signal=event.signal)
            self.actions.append(RecordVerdict())

    def _on_agent_gone(self, event: messages.Finished | messages.AgentKilled) -> None:
        self._finished.add(event.rank)
        self.heartbeats.forget(event.rank)
        self.saves.forget({event.rank})
        if isinstance(event, messages.AgentKilled):
            self._first_seen.setdefault(messages.AgentKilled, self.now)
            if find(Meaning.ABORT, event.stderr):
                self.actions.append(Say(event.stderr.rstrip(), verbatim=True))

    def _on_plain_line(self, said: plain.Unreachable | messages.Failed) -> None:
        if isinstance(said, messages.Failed):
            if said.rank in self.evidence.unreachable:
                self.on_event(said)
        elif said.rank + said.ranks <= self.evidence.world_size:
            self.on_event(messages.Started(said.rank, said.ranks, said.host))
            self.evidence.unreachable.update(self.evidence.ranks_of(said.rank))
            self.heartbeats.forget(said.rank)
            text = "its output passes through the launcher, and it shows no stacks"
            subject = f"{said.host} cannot reach the supervisor ({said.reason}). The job goes on;"
            self.actions.append(Warn(text, subject))

    def _pass_warning(self, number: int) -> None:
        if self.evidence.unreachable and not self.heartbeats:
            self.actions.append(SignalLauncher(number))
            return
        self.actions.append(messages.SendSignal(number))
        if self.evidence.unreachable:
            ranks = self.evidence.name(self.evidence.unreachable)
            self.actions.append(Warn(f"{signal_name(number)} cannot be passed to {ranks}"))

    def _say_stopping(self, number: int) -> None:
        """At once, because the scheduler may kill us within seconds."""
        if number != signal.SIGPIPE and not (self.ending.signal or self.ending.agents_signal):
            self.actions.append(Say(f"stopping on {signal_name(number)}"))

    def _watch(self) -> None:
        limits, silence = self.limits, self.now - self._last_output
        if self.now >= self._next_notice:
            self._next_notice = self.now + NOTICE_INTERVAL
            self.notices.review(self.now, silence)
            self._look_for_lost_nodes()
        if self.evidence.vanished:
            self._stop(signal.SIGTERM, limits.grace)
        elif self.ending.agents_signal:
            # The scheduler signals all of a step's agents, and keeps the time itself.
            if self._is_ripe(messages.Signalled) and self._some_agents_not_signalled():
                self._stop(signal.SIGTERM, limits.saving_grace, after_saves=False)
        elif self._is_ripe(messages.Failed) or Kind.TIMEOUT in self.evidence.kinds:
            self._begin_collecting()
        elif limits.idle and silence > limits.idle:
            self.ending = self.ending._replace(idle_limit=limits.idle)
            self._begin_collecting()
        elif self._still.have_stalled(self.now):
            self._on_stall()
        elif error := self._lingering.review(self.now):
            self.evidence.add(error._replace(pending=False), self.seconds)
            self._stop(signal.SIGTERM, limits.grace)

    def _some_agents_not_signalled(self) -> bool:
        return len(self.evidence.signalled.keys() - self._finished) < len(self.heartbeats)

    def _look_for_lost_nodes(self) -> None:
        evidence, heartbeats = self.evidence, self.heartbeats
        # If the launcher had killed them, it would have killed the others too.
        if self._is_ripe(messages.AgentKilled) and len(heartbeats.silent(self.now)) < len(
            heartbeats
        ):
            evidence.vanished.update(evidence.killed.difference(evidence.ended))
        if self.limits.node:
            lost = self._running_ranks(heartbeats.silent(self.now, self.limits.node))
            # When all nodes are silent, the job is suspended, or it is we who are cut off.
            if lost and not 1 < len(evidence.hosts) == self._count_silent_hosts():
                evidence.vanished.update(lost)

    def _count_silent_hosts(self) -> int:
        return len(self.evidence.hosts_of(self.heartbeats.silent(self.now)))

    def _running_ranks(self, agents: set[int]) -> set[int]:
        ranks = (rank for agent in agents for rank in self.evidence.ranks_of(agent))
        return {rank for rank in ranks if rank not in self.evidence.ended}

    def _settle(self) -> None:
        evidence = self.evidence
        accounted = len(evidence.failures) + len(evidence.finished)
        if accounted >= evidence.world_size:
            self._stop(signal.SIGTERM, self.limits.grace)
        elif self.now < self._deadline:
            return
        elif not self._round and any(each.waited for each in evidence.failures.values()):
            self._begin_collecting()  # they may have given up on a rank that hangs
        else:
            self._stop(signal.SIGTERM, self.limits.grace)

    def _begin_collecting(self) -> None:
        self._note_the_time()
        self._enter(Phase.COLLECTING, WATCHDOGS_TAKE)
        self.saves.prepare()
        self._round = SnapshotRound(self.evidence, self.now, final=True)
        self.actions.append(self._round.command)

    def _collect(self) -> None:
        evidence = self.evidence
        # The ranks that suffered, or the user's time limit, are the second witness.
        silent = self._running_ranks(self.heartbeats.silent(self.now))
        gone = silent | evidence.killed.difference(evidence.ended)
        assert self._round
        is_over = self._round.is_over(self.now, without=gone) and not self._awaits_watchdogs()
        if evidence.vanished or is_over:
            evidence.vanished.update(gone)
            self.notices.answer_requests()
            self._stop(signal.SIGTERM, self.limits.grace)

    def _awaits_watchdogs(self) -> bool:
        """Without a flight recorder, only its watchdog tells which collective a rank is in."""
        evidence = self.evidence
        if not evidence.timed_out or self.now >= self._deadline:
            return False
        is_recorded = any(each.collectives is not None for each in evidence.snapshots.values())
        return not is_recorded and any(
            rank not in evidence.timed_out for rank in evidence.running()
        )

    def _stop(self, number: int, grace: float, after_saves: bool = True) -> None:
        if self.phase in (Phase.AFTERMATH, Phase.DONE):
            return
        self._note_the_time()
        deadline = self._deadline if self.phase is Phase.STOPPING else float("inf")
        self._enter(Phase.STOPPING, min(grace + LAUNCHER_GRACE, deadline - self.now))
        self._time_to_stop = grace + LAUNCHER_GRACE
        self.actions += [messages.Stop(number, grace, after_saves), RecordVerdict()]

    def _see_the_stop_through(self) -> None:
        evidence = self.evidence
        silent = self.heartbeats.silent(self.now)
        if self.saves:
            self._deadline = max(self._deadline, self.now + self._time_to_stop + LAUNCHER_GRACE)
        elif self.now >= self._deadline:
            self._enter(Phase.DONE, 0)
        elif len(silent) < len(self.heartbeats):
            return
        elif evidence.unreachable or not evidence.agents:
            if not self._launcher_told:  # the agents cannot be told; it has ways of its own
                self._launcher_told = True
                self.actions.append(SignalLauncher(signal.SIGTERM))
        elif evidence.running() and self.now > self._last_start + NEWS_TAKES:
            # Nodes that died together fall silent one after another. One that shuts down may
            # signal its agents first.
            if evidence.vanished or signalled_alone(evidence):
                evidence.vanished.update(self._running_ranks(silent))
            # The launcher would wait for ever for ranks that vanished or never started.
            self._deadline = min(self._deadline, self.now + 1)
