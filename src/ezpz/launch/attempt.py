"""One run of the launcher: relay its output, gather evidence, and end it when it has failed."""

import re
import select
import signal
import time
from math import inf

from ezpz.cluster.hosts import first_host
from ezpz.cluster.slurm import expand_counts
from ezpz.launch.control import Control
from ezpz.launch.evidence import Evidence
from ezpz.launch.heartbeats import Heartbeats
from ezpz.launch.inquest import hold_inquest
from ezpz.launch.launcher_process import LAUNCHER_GRACE, LauncherProcess
from ezpz.launch.options import DEFAULT_SAVING_GRACE
from ezpz.launch.plan import Plan
from ezpz.launch.protocol import RUN_DIR, Event, Frame, Orders
from ezpz.launch.session import Session, seconds_setting
from ezpz.launch.signals import WARNINGS
from ezpz.launch.stdin import MOST_REDIRECTED, Input
from ezpz.launch.sweep import send
from ezpz.launch.verdict import Ending, Verdict, decide
from ezpz.launch.watchman import Watchman

TICK = 0.1
# A rank that lost its connection can be heard from before the rank that it lost.
SETTLE = 2.0
_CANCELLED = re.compile(r"CANCELLED AT (?!.*NODE FAILURE)|Force Terminated|has been revoked")
_NODE_FAILURE = re.compile(r"^srun: error: Node failure on ([\w.,\[\]-]+)")
_NOISE = re.compile(r"Forwarding signal \d+ to job|^srun: error: \S+: tasks? \S+ Exited with exit")


class Attempt:
    def __init__(self, session: Session, plan: Plan, orders: Orders) -> None:
        self.session = session
        self.orders = orders
        self.output = session.output
        self.evidence = Evidence(plan.hosts, expand_counts(plan.counts))
        self.control = Control(orders.control_file, plan.launcher)
        self.watchman = Watchman(session, self.evidence, self.control)
        self.node_timeout = seconds_setting("EZPZ_NODE_TIMEOUT", 60)
        self.input = Input(orders.stdin_rank, self.control)
        argv = [*plan.line, *plan.forward_flags, *plan.agent, "agent", *orders.encode()]
        env = plan.env | {RUN_DIR: session.folder.path}
        self.launcher = LauncherProcess(argv, env, self.input.for_launcher, orders.grace)
        self.began = time.monotonic()
        # Seconds spent listening. It stands still while we are suspended or our reader is slow,
        # so that nobody is blamed for a silence that was ours.
        self.now = 0.0
        self.last_output = self.last_start = 0.0
        self.heartbeats = Heartbeats(orders.heartbeat)
        self.watching: set[int] = set()  # the agents that have started their ranks
        self.ending = Ending()
        self.suffering_since = self.stopping_since = self.give_up_at = self.launcher_told_at = inf
        self.stacks_asked = False

    def run(self) -> Verdict:
        try:
            next_review = 0.0
            while not self.launcher.at_end and self.now < self.give_up_at:
                self._listen()
                if self.now >= next_review:
                    next_review = self.now + TICK / 2
                    self._review()
            self._finish()
        finally:
            self.input.close()
            self.control.close()
            self.launcher.close()
        verdict = self._verdict()
        if verdict.kind == "launcher":
            hold_inquest(self.evidence, self.control.path, self.output.say, self.ending.seconds)
            verdict = self._verdict()
        return verdict

    def _seconds(self) -> float:
        return time.monotonic() - self.began

    def _verdict(self) -> Verdict:
        return decide(self.evidence, self.ending._replace(signal=self.session.ending_signal))

    def _listen(self) -> None:
        before = time.monotonic()
        poll = select.poll()
        poll.register(self.launcher, select.POLLIN)
        poll.register(self.session.signals, select.POLLIN)
        # select, because macOS cannot poll a terminal.
        if self.input.is_ours_to_read() and select.select([0], [], [], 0)[0]:
            self.input.pump()
            if self.input.overflowed:
                self.session.warn(f"--stdin-rank takes {MOST_REDIRECTED:,} bytes; no more is read")
        poll.poll(TICK * 1000)
        for item in self.launcher.read():
            if isinstance(item, Frame):
                self.last_output = self.now
                self.output.add(item, self.now)
                self.evidence.add_output(item.data, self._seconds())
            elif isinstance(item, str):
                self._on_launcher_line(item)
            else:
                self._on_event(*item)
        for number in self.session.take_signals():
            self._on_signal(number)
        self.now += min(time.monotonic() - before, 2 * TICK)

    def _on_launcher_line(self, line: str) -> None:
        self.evidence.add_launcher_line(line, self._seconds())
        if failed := _NODE_FAILURE.search(line):
            self.evidence.vanished.update(self.evidence.running_on(first_host(failed[1])))
            self.ending = self.ending._replace(node_failed=True)
        if _CANCELLED.search(line) and self.launcher_told_at == inf:
            self.ending = self.ending._replace(cancelled=True)
        if not _NOISE.search(line):
            self.output.say(line)

    def _on_event(self, rank: int, event: Event) -> None:
        name = event["event"]
        self.evidence.add(rank, event, self._seconds())
        if name == "alive" and rank not in self.watching:
            self.watching.add(rank)
            self.last_output = self.now  # its ranks have only now begun
        self.heartbeats.add(rank, event, self.now)
        if name == "started":
            self.control.step, self.last_start = event["step"], self.now
            self.control.unannounced |= self.stopping_since != inf  # it missed the first ring
        elif name == "warning":
            self.session.warn(event["text"])
        elif name == "deaf":
            self.control.failed = True
        elif name == "warned":
            self.session.warned_of_the_end = True

    def _on_signal(self, number: int) -> None:
        if number in WARNINGS:
            self.control.post("signal", signal=number)
        elif number == signal.SIGINT and self.stopping_since != inf:
            self._stop(signal.SIGINT, grace=0)
        elif number == signal.SIGINT:
            self._stop(signal.SIGINT, self.orders.grace)
        elif self.stopping_since == inf:
            grace = self.session.options.grace
            self._stop(signal.SIGTERM, DEFAULT_SAVING_GRACE if grace is None else grace)

    def _review(self) -> None:
        self.output.show_unfinished(self.now)
        if self.output.closed and not self.session.ending_signal:
            self.session.ending_signal = signal.SIGPIPE
            self._stop(signal.SIGTERM, self.orders.grace)
        self.watchman.review(self.now, self.now - self.last_output, self.stopping_since != inf)
        if self.stopping_since == inf:
            self._look_for_failure()
        else:
            self._see_the_stop_through()
        if len(self.evidence.ended) == self.evidence.world_size:
            self.control.release()
        # The doorbell would kill an agent that is still starting.
        settled = len(self.evidence.reported_hosts) == self.evidence.world_size
        if self.evidence.reported_hosts and (settled or self.now > self.last_start + 2):
            self.control.ring(self.launcher.pid, self.now)
        if self.control.failed:
            self.session.warn("the ranks cannot be reached: no shared run folder, or scancel fails")
        if self.launcher.status() is not None:  # something that it started may hold the pipe
            self.give_up_at = min(self.give_up_at, self.now + 1)

    def _look_for_failure(self) -> None:
        evidence, idle_limit = self.evidence, self.session.options.timeout
        if evidence.kinds:
            self.suffering_since = min(self.suffering_since, self.now)
        evidence.vanished |= self._silent_ranks(self.node_timeout)
        if evidence.kinds & {"error", "port"} or evidence.vanished:
            self._fail()
        elif self.stacks_asked:
            if not self.watchman.collecting:
                self._fail()
        elif "timeout" in evidence.kinds or self.now > self.suffering_since + SETTLE:
            self._ask_for_stacks()
        elif idle_limit and self.now - self.last_output > idle_limit:
            self.ending = self.ending._replace(idle_limit=idle_limit)
            self._ask_for_stacks()

    def _ask_for_stacks(self) -> None:
        self.stacks_asked = True
        self.watchman.collect(self.now)

    def _fail(self) -> None:
        self._stop(signal.SIGTERM, self.orders.grace)
        self.session.record(self._verdict(), final=False)  # in case we are killed too

    def _stop(self, number: int, grace: float) -> None:
        if self.stopping_since == inf:
            self.stopping_since = self.now
            self.ending = self.ending._replace(seconds=self._seconds())
        self.control.post("stop", signal=number, grace=grace)
        self.give_up_at = min(self.give_up_at, self.now + grace + LAUNCHER_GRACE)

    def _see_the_stop_through(self) -> None:
        evidence, started = self.evidence, len(self.evidence.reported_hosts)
        importing = self.now > self.stopping_since + SETTLE and not self.watching
        if (self.control.failed or not started or importing) and self.launcher_told_at == inf:
            # The agents cannot be told; the launcher has ways of its own.
            self.launcher_told_at = self.now if send(self.launcher.pid, signal.SIGTERM) else inf
        silent = self._silent_ranks(0) | (evidence.vanished - evidence.ended)
        # The launcher would wait for ever for the ranks that vanished or never started.
        if (
            len(evidence.ended) + len(silent) >= started
            and len(evidence.ended) < evidence.world_size
        ):
            self.give_up_at = min(self.give_up_at, max(self.now, self.last_start + 2) + 1)

    def _silent_ranks(self, patience: float) -> set[int]:
        return self.heartbeats.silent_ranks(self.now, patience, self.evidence.ended)

    def _finish(self) -> None:
        self.output.show_unfinished()
        until = min(self.now, self.launcher_told_at)  # from then on, a silence is our doing
        self.evidence.vanished |= self.heartbeats.silent_ranks(until, 0, self.evidence.ended)
        deadline = time.monotonic() + LAUNCHER_GRACE
        while self.launcher.at_end and self.launcher.status() is None:
            if time.monotonic() > deadline:
                break
            time.sleep(0.002)
        self.session.take_signals()
        self.ending = self.ending._replace(
            seconds=self.ending.seconds or self._seconds(),
            launcher_status=self.launcher.status() or 0,
        )
