"""One run of the launcher: the loop that feeds `Supervision`, and carries out what it decides."""

import os
import selectors
import signal
import time

from ezpz.cluster.slurm import expand_counts
from ezpz.common.processes import raise_open_files_limit, send_signal
from ezpz.common.text import count
from ezpz.diagnosis.decision import decide_with_workers
from ezpz.diagnosis.evidence import KILLED_STATUS, Evidence
from ezpz.diagnosis.verdict import Outcome, Verdict
from ezpz.plan.plan import Plan
from ezpz.protocol.config import RUN_DIR, SECRET, AgentConfig
from ezpz.protocol.connection import Connection
from ezpz.protocol.messages import Aborted, AllEnded, Command, Grouped, Wrote
from ezpz.supervisor import actions, address
from ezpz.supervisor.apart import RanksApart
from ezpz.supervisor.launcher_process import LauncherProcess, grace_of
from ezpz.supervisor.phases import Phase, Supervision
from ezpz.supervisor.reader import MetricsReader
from ezpz.supervisor.residents import Residents, Round, stand_in
from ezpz.supervisor.server import Server
from ezpz.supervisor.session import Session
from ezpz.supervisor.stdin import InputRelay
from ezpz.supervisor.usage import UsageKeeper

TICK, EXIT_POLL = 0.1, 0.002
# With so many agents a round of the loop lasts this long, as waking for each heartbeat is dear.
MANY_AGENTS, SHORTEST_ROUND = 1000, 0.02
# After the launcher has ended, something that it started may hold its pipes open.
PIPES_TAKE = 1.0
# A resident that has not told of an agent's end by then is gone itself.
RESIDENTS_TAKE = 10.0
# Open files that the supervisor needs beside the agents' connections.
OWN_FILES = 40


class Attempt:
    def __init__(self, session: Session, plan: Plan, config: AgentConfig) -> None:
        self.session, self.output, self._plan = session, session.output, plan
        self.evidence = Evidence(plan.hosts, expand_counts(plan.commands), session.directory)
        self.deciding = self.evidence  # or that of its workers, if the verdict is of them
        self.supervision = Supervision(self.evidence, plan.limits, config.heartbeat)
        self.usage = UsageKeeper(session, plan, self.evidence)
        self._metrics = MetricsReader(session)
        self._apart = RanksApart(self.evidence, self._metrics.note)
        self.output.reader = self._metrics.on_output
        self._ends_with_reader = len(plan.hosts) == 1 and not plan.job.id
        self._selector = selectors.DefaultSelector()
        self._selector.register(session.signals, selectors.EVENT_READ)
        self._selector.register(self.output.news, selectors.EVENT_READ, self.output.news)
        secret = os.urandom(16).hex()
        self._server: Server | None = None
        config = self._listen(plan, config, secret)
        self._input = InputRelay(config.stdin_rank, self._broadcast)
        env = plan.env | {RUN_DIR: session.folder.path, SECRET: secret}
        try:
            self._launcher = self._start(plan, config, env)
        except BaseException:
            self._close()
            raise
        self.output.add_launcher(self._launcher.pipes)
        self._began = self._last_tick = time.monotonic()
        self._pieces = self.output.pieces
        self._launcher_ended_at: float | None = None
        self._agents, self._all_gone_at = plan.agents, float("inf")
        self._all_ended = False

    def run(self) -> Verdict:
        try:
            while self.supervision.phase is not Phase.DONE:
                began = time.monotonic()
                self._step()
                if self._agents >= MANY_AGENTS and self.supervision.phase is Phase.RUNNING:
                    time.sleep(max(began + SHORTEST_ROUND - time.monotonic(), 0))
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
        verdict, self.deciding = decide_with_workers(self.evidence, ending)
        if verdict.kind not in (Outcome.SUCCESS, Outcome.STOPPED):
            self.session.folder.write_evidence(len(self.session.verdicts), self.deciding, ending)
        # Ranks that failed early may have been about to meet.
        self._apart.review(
            float("inf") if verdict.kind is Outcome.SUCCESS else self.supervision.now
        )
        self._metrics.finish()
        self.usage.finish(self._metrics.step)
        self.session.findings = self.usage.findings
        return verdict

    def _start(
        self, plan: Plan, config: AgentConfig, env: dict[str, str]
    ) -> LauncherProcess | Round:
        """Start the agents: on residents where that is the same to the ranks, or by a launcher."""
        session, residents = self.session, self.session.residents
        fits = config.addresses and config.output_connection
        may_reuse = fits and residents and (plan.trial or residents.line == plan.line)
        if may_reuse and residents and (client := residents.start(plan, config, env)):
            os.close(self._input.for_launcher)
            if session.input and not config.stdin_rank:  # their launcher reads what this passes on
                self._input.close()
                self._input = session.input
            if plan.trial:
                return stand_in(client, env, config.one_stream)
            return Round(residents, client)
        session.dismiss_residents()
        may_stay = fits and plan.preload and plan.asked.retries and not plan.trial
        if may_stay and (listener := address.listen(plan)).socket:
            session.residents = Residents(plan, config, env, listener, self._input.for_launcher)
            session.input = self._input
            return Round(session.residents, session.residents.first)
        argv = [*plan.line, *plan.forward_flags, *plan.agent, "agent", *config.encode()]
        stdin = self._input.for_launcher
        return LauncherProcess(argv, env, stdin, grace_of(plan), config.one_stream)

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
        if self._input is not self.session.input:
            self._input.close()
        if self._server:
            self._server.close()
        self._selector.close()
        self.output.end_attempt()

    def _step(self) -> None:
        supervision = self.supervision
        is_closing = not self.output.launcher_pipes or supervision.agents_gone == self._agents
        is_about_to_end = is_closing and self._launcher_ended_at is None
        for key, _ in self._selector.select(EXIT_POLL if is_about_to_end else TICK):
            if isinstance(key.data, Server | Connection) and self._server:
                self._server.handle(key.data, supervision.now)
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
        if supervision.agents_gone == self._agents and self.session.residents:
            self._end_round()
        pipes_are_closed = not output.launcher_pipes  # so all of its lines are there
        while output.launcher_lines:
            supervision.on_launcher_line(output.launcher_lines.popleft())
        may_have_ended = pipes_are_closed or self._launcher_ended_at is not None
        if may_have_ended and (status := self._launcher.status()) is not None:
            if self._launcher_ended_at is None or output.is_blocked:
                self._launcher_ended_at = supervision.now
            if pipes_are_closed or supervision.now > self._launcher_ended_at + PIPES_TAKE:
                supervision.on_launcher_ended(status)

    def _end_round(self) -> None:
        """End an attempt whose agents are gone, though the residents' launcher stays."""
        self._all_gone_at = min(self._all_gone_at, self.supervision.now)
        status = self._launcher.status()
        if isinstance(self._launcher, Round) and self._launcher.agents_status is not None:
            self.supervision.on_launcher_ended(self._launcher.agents_status)
        elif status is None and self.supervision.now > self._all_gone_at + RESIDENTS_TAKE:
            self.supervision.on_launcher_ended(KILLED_STATUS if self.evidence.killed else 0)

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
        only_leftovers_run = len(self.evidence.ended) == self.evidence.world_size
        if self._pieces != self.output.pieces or only_leftovers_run:
            self._pieces = self.output.pieces
            supervision.on_output()
        if self._launcher_ended_at is None and self._launcher.status() is not None:
            self._launcher_ended_at = supervision.now
        has_lost_its_reader = self._ends_with_reader and self.output.writer.reader_is_gone
        if has_lost_its_reader and not session.ending_signal:
            session.ending_signal = signal.SIGPIPE
            supervision.on_signal(signal.SIGPIPE)
        self._compare_workers()
        self._apart.review(supervision.now)
        self._metrics.tend()
        self.usage.tend(self._metrics.step)
        supervision.notices.requests += session.folder.take_requests()
        if self._server:
            self._server.drop_strangers(supervision.now)
        while self._input.is_ready():
            self._input.pump()

    def _compare_workers(self) -> None:
        """Warn if a project's launcher starts other ranks than it was told to."""
        own, world = self._plan.own_launcher, next(iter(self.evidence.worlds.values()), None)
        if own and own.ranks and world and world.world_size != self._plan.world_size:
            started = f"{own.name} has started a world of {count(world.world_size, 'rank')}"
            fix = "check its configuration (on CPUs, accelerate starts one on each node)"
            self.session.warn(f"{started}, and not {self._plan.world_size}; {fix}")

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
                verdict, _ = decide_with_workers(self.evidence, self.supervision.ending)
                self.session.record(verdict, final=False)
            case actions.SignalLauncher(number):
                send_signal(self._launcher.pid, number)
            case actions.AnswerStacks(requests, lines):
                self.session.folder.answer_requests(requests, lines)
            case actions.KeepUsage(usage, world):
                self.usage.add(usage, world)
            case Wrote() if action.start is not None:
                self.session.folder.has_tables = True
                self._metrics.on_table(action)
            case Wrote() | Grouped():
                self._apart.add(action, self.supervision.now)
            case _:
                self._broadcast(action)

    def _broadcast(self, command: Command) -> None:
        if self._server:
            self._server.broadcast(command)
