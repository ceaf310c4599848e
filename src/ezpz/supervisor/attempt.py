"""One run of the launcher: the loop that feeds `Supervision`, and carries out what it decides."""

import os
import selectors
import signal
import time

from ezpz.cluster.launchers import LAUNCHERS
from ezpz.cluster.slurm import expand_counts
from ezpz.common.processes import raise_open_files_limit, send_signal
from ezpz.diagnosis.decision import decide
from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.verdict import Outcome, Verdict
from ezpz.plan.plan import Plan
from ezpz.protocol.config import RUN_DIR, SECRET, AgentConfig
from ezpz.protocol.messages import Aborted, AllEnded, Command, Usage
from ezpz.supervisor import actions, address
from ezpz.supervisor.connection import Connection
from ezpz.supervisor.launcher_process import LauncherProcess
from ezpz.supervisor.phases import Phase, Supervision
from ezpz.supervisor.server import Server
from ezpz.supervisor.session import Session
from ezpz.supervisor.stdin import InputRelay
from ezpz.supervisor.usage import UsageKeeper

TICK, EXIT_POLL = 0.1, 0.002
# After the launcher has ended, something that it started may hold its pipes open.
PIPES_TAKE = 1.0
# Open files that the supervisor needs beside the agents' connections.
OWN_FILES = 40


class Attempt:
    def __init__(self, session: Session, plan: Plan, config: AgentConfig) -> None:
        self.session, self.output = session, session.output
        self.evidence = Evidence(plan.hosts, expand_counts(plan.counts), session.directory)
        self.supervision = Supervision(self.evidence, plan.limits, config.heartbeat)
        self.usage = UsageKeeper(session, plan, self.evidence)
        self._ends_with_reader = len(plan.hosts) == 1 and not plan.job.id
        self._selector = selectors.DefaultSelector()
        self._selector.register(session.signals, selectors.EVENT_READ)
        self._selector.register(self.output.news, selectors.EVENT_READ, self.output.news)
        secret = os.urandom(16).hex()
        self._server: Server | None = None
        config = self._listen(plan, config, secret)
        self._input = InputRelay(config.stdin_rank, self._broadcast)
        argv = [*plan.line, *plan.forward_flags, *plan.agent, "agent", *config.encode()]
        env = plan.env | {RUN_DIR: session.folder.path, SECRET: secret}
        # If we are killed, a local agent outlives us until its ranks have saved.
        grace = config.grace + (0 if LAUNCHERS[plan.launcher].starts_tasks else config.save_limit)
        try:
            self._launcher = LauncherProcess(
                argv, env, self._input.for_launcher, grace, config.one_stream
            )
        except BaseException:
            self._close()
            raise
        self.output.add_launcher(self._launcher.pipes)
        self._began = self._last_tick = time.monotonic()
        self._pieces = self.output.pieces
        self._launcher_ended_at: float | None = None
        self._all_ended = False

    def run(self) -> Verdict:
        try:
            while self.supervision.phase is not Phase.DONE:
                self._step()
        finally:
            self._launcher.close()
            self._close()
        self.session.wait_for_output()
        self.output.launcher_lines.clear()
        self._take_aborts()
        # A signal may have come at the last moment, and a launcher may exit with 0 on one.
        ending = self.supervision.ending._replace(signal=self.session.ending_signal)
        self.session.warned_of_the_end |= self.supervision.warned_of_the_end
        self.session.program_was_warned |= self.evidence.warned
        verdict = decide(self.evidence, ending)
        if verdict.kind not in (Outcome.SUCCESS, Outcome.STOPPED):
            self.session.keep_evidence(self.evidence, ending)
        self.usage.finish()
        self.session.findings = self.usage.findings
        return verdict

    def _listen(self, plan: Plan, config: AgentConfig, secret: str) -> AgentConfig:
        listener = address.listen(plan)
        if not listener.socket:
            return config
        room = raise_open_files_limit() - OWN_FILES
        if plan.agents > room:
            self.session.warn(
                f"the hard limit of open files (ulimit -Hn) leaves room for {room:,} of the "
                f"{plan.agents:,} agents; the rest run unwatched. --preload needs one on each node"
            )
        with_output = config.output_connection and 2 * plan.agents <= room
        if plan.asked.log_ranks and not with_output:
            self.session.warn(
                "--log-ranks keeps nothing, as the output passes through the launcher"
            )
        self._server = Server(
            listening=listener.socket,
            secret=secret,
            selector=self._selector,
            receiver=self.supervision,
            take_output=self.output.add_connection,
            expected=2 * plan.agents,
            most=room,
        )
        return config._replace(
            addresses=listener.addresses, port=listener.port, output_connection=with_output
        )

    def _close(self) -> None:
        self._input.close()
        if self._server:
            self._server.close()
        self._selector.close()
        self.output.end_attempt()

    def _step(self) -> None:
        supervision = self.supervision
        is_about_to_end = not self.output.launcher_pipes and self._launcher_ended_at is None
        for key, _ in self._selector.select(EXIT_POLL if is_about_to_end else TICK):
            if isinstance(key.data, Connection) and self._server:
                self._server.read(key.data)
            elif isinstance(key.data, Server):
                key.data.accept(supervision.now)
            elif key.data:
                key.data.clear()
        self._gather()
        now = time.monotonic()
        if now - self._last_tick >= TICK / 2:
            elapsed, self._last_tick = min(now - self._last_tick, 2 * TICK), now
            supervision.tick(elapsed, now - self._began, self.output.is_blocked)
            self._tend()
        while supervision.actions:
            self._carry_out(supervision.actions.pop(0))

    def _gather(self) -> None:
        supervision, output = self.supervision, self.output
        for number in self.session.take_signals():
            supervision.on_signal(number)
        self._take_aborts()
        pipes_are_closed = not output.launcher_pipes  # so all of its lines are there
        while output.launcher_lines:
            supervision.on_launcher_line(output.launcher_lines.popleft())
        if (pipes_are_closed or self._launcher_ended_at is not None) and (
            status := self._launcher.status()
        ) is not None:
            if self._launcher_ended_at is None or output.is_blocked:
                self._launcher_ended_at = supervision.now
            if pipes_are_closed or supervision.now > self._launcher_ended_at + PIPES_TAKE:
                supervision.on_launcher_ended(status)

    def _take_aborts(self) -> None:
        while self.output.aborts:
            self.supervision.on_event(Aborted(self.output.aborts.popleft()))

    def _tend(self) -> None:
        """What needs no more than a look at each tick."""
        supervision, session = self.supervision, self.session
        if not self._all_ended and self._have_all_ended():
            self._all_ended = True
            self._broadcast(AllEnded())
        # The wait for what the ranks left running is no silence of theirs.
        if (
            self._pieces != self.output.pieces
            or len(self.evidence.ended) == self.evidence.world_size
        ):
            self._pieces = self.output.pieces
            supervision.on_output()
        if self._launcher_ended_at is None and self._launcher.status() is not None:
            self._launcher_ended_at = supervision.now
        if (
            self.output.writer.reader_is_gone
            and self._ends_with_reader
            and not session.ending_signal
        ):
            session.ending_signal = signal.SIGPIPE
            supervision.on_signal(signal.SIGPIPE)
        self.usage.tend()
        supervision.notices.requests += session.folder.take_requests()
        if self._server:
            self._server.drop_strangers(supervision.now)
        while self._input.is_ready():
            self._input.pump()

    def _have_all_ended(self) -> bool:
        """As far as can be known: a rank whose agent cannot connect never says so."""
        evidence = self.evidence
        is_late = self.supervision.now > self.supervision.limits.late_after
        expected = len(evidence.reported_hosts) if is_late else evidence.world_size
        unheard = evidence.unreachable.difference(evidence.ended)
        return bool(evidence.ended) and len(evidence.ended) + len(unheard) >= expected

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Say(text, verbatim):
                (self.output.say if verbatim else self.session.printer.say)(text)
            case actions.Warn(text, subject):
                self.session.warn(text, subject)
            case actions.RecordVerdict():
                self.session.record(decide(self.evidence, self.supervision.ending), final=False)
            case actions.SignalLauncher(number):
                send_signal(self._launcher.pid, number)
            case actions.AnswerStacks(requests, lines):
                self.session.folder.answer_requests(requests, lines)
            case Usage():
                self.usage.add(action)
            case _:
                self._broadcast(action)

    def _broadcast(self, command: Command) -> None:
        if self._server:
            self._server.broadcast(command)
