"""An agent's main loop: relay output, obey the supervisor, and see each rank to its end."""

import functools
import json
import os
import select
import signal
import time
from collections.abc import Callable

from ezpz.agent.family import Family, reap
from ezpz.agent.feeder import Feeder
from ezpz.agent.link import NEVER, Link, LinkState
from ezpz.agent.meter.meter import Meter
from ezpz.agent.rank import Rank
from ezpz.agent.stopper import Stopper
from ezpz.agent.uplink import Uplink
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.guard import Guard
from ezpz.common.processes import send_signal, signal_name
from ezpz.common.signals import ENDING, WARNINGS, SignalPipe
from ezpz.protocol import messages
from ezpz.protocol.config import AgentConfig
from ezpz.protocol.messages import Message, Notice

SIGNALS = (*ENDING, *WARNINGS, signal.SIGCHLD)
LONGEST_SLEEP, DELIVERY_POLL, NOTE_EVERY = 1.0, 0.01, 2.0
# Slurm signals the supervisor and the ranks at about the same time. Our SIGTERM waits this long
# for its own, since a second one would break into the handler that saves.
SLURM_TAKES = 1.0
OVERSLEPT = 0.25  # then the node was stopped or starved, and its ranks with it


class ForkServer:
    def __init__(self, pid: int, pipe: int) -> None:
        self.pid, self.pipe = pid, pipe
        self.unread = b""
        self.status: int | None = None


class Agent:
    def __init__(
        self,
        config: AgentConfig,
        uplink: Uplink,
        guard: Guard,
        ranks: list[Rank],
        family: Family,
        feeder: Feeder,
        fork_server: ForkServer | None,
        meter: Meter | None,
    ) -> None:
        self.config, self.uplink, self.guard = config, uplink, guard
        self.ranks, self.family = list(ranks), family  # the list is reordered, and emptied at last
        self._by_number = {rank.number: rank for rank in ranks}
        self.stopper = Stopper(ranks, family, config.save_limit, uplink.send)
        self.feeder, self.fork_server, self.meter = feeder, fork_server, meter
        self.ending_signal = 0
        self.launcher_is_gone = False
        self._signals = SignalPipe(SIGNALS)
        self._next_heartbeat = self._next_note = 0.0
        self._late_stop = NEVER, 0.0  # when to pass SIGTERM on, and with what grace
        self.all_ended = False  # the job's ranks, on every node

    def run(self, early_commands: list[Message]) -> None:
        """Run until each rank has ended. What they started may still be there."""
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        for command in early_commands:
            self._obey(command)
        while any(rank.is_running for rank in self.ranks):
            self.step()

    def close_ranks(self) -> None:
        while self.ranks:
            self.ranks.pop().close()

    def warn(self, text: str) -> None:
        self.uplink.send(Notice(self.uplink.started.rank, text))

    def deliver(self) -> None:
        """Stay until the output has arrived, and then the last event."""
        output, control = self.uplink.output, self.uplink.control
        while not output.is_delivered and not self.launcher_is_gone:
            if self.ending_signal and output.link.state is LinkState.DOWN:
                output.use_launcher()  # there is no time to wait for a connection
            self.step()
        self.uplink.send(messages.Finished(self.uplink.started.rank))
        self.uplink.fall_back_if_unreachable()
        while not self.launcher_is_gone and (not output.is_delivered or self._awaits_ack(control)):
            self.step()

    def _awaits_ack(self, control: Link) -> bool:
        in_a_hurry = self.ending_signal and control.state is LinkState.DOWN
        if control.unreachable:
            self.uplink.fall_back_if_unreachable()
            return not self.uplink.output.is_delivered
        return bool(control.backlog) and not in_a_hurry

    def step(self, longest: float = LONGEST_SLEEP) -> None:
        output, began = self.uplink.output, time.monotonic()
        was_full = output.is_full
        timeout = max(min(self._due() - began, longest), 0)
        for handler, events in self._poll(timeout, read_output=not was_full):
            handler(events)
        elapsed = time.monotonic() - began
        if was_full or output.is_full or elapsed > timeout + OVERSLEPT:
            for rank in self.ranks:
                rank.postpone()
        for number in self._signals.take():
            self._on_signal(number)
        if began + elapsed >= self._late_stop[0]:
            self._stop(signal.SIGTERM, self._late_stop[1], after_saves=False)
            self._late_stop = NEVER, 0.0
        for link in (self.uplink.control, output.link):
            self._on_link(link, 0)
        if began >= self._next_heartbeat:
            self.uplink.control.heartbeat()
            self._next_heartbeat = began + self.config.heartbeat
        if began + elapsed >= self._next_note:
            self._next_note = began + elapsed + NOTE_EVERY
            self._update_guard()
            self.stopper.writers.note_counts()
        self._send_usage(began)
        if self.config.stdin_rank and self.uplink.control.unreachable:
            self.feeder.give(b"")  # or that rank would wait for ever
        for rank in self.ranks:
            rank.tend(began)
        self.stopper.tend()
        self.uplink.fall_back_if_unreachable()
        output.flush(in_a_hurry=bool(self.ending_signal) or self.launcher_is_gone)

    def _update_guard(self) -> None:
        """Tell the guard the live groups. A stranger may get the number of one that is gone."""
        running = {rank.pid for rank in self.ranks if rank.pid and rank.status is None}
        server = {self.fork_server.pid} if self.fork_server else set()
        self.guard.watch(server | self.family.nearest_groups(running))

    def _send_usage(self, now: float) -> None:
        """Send the figures if due, but not behind a backlog: the next ones replace them."""
        if self.meter and not self.uplink.control.backlog and self.meter.is_due(now):
            for rank in self.ranks:
                for reporter in rank.reporters if rank.status is None else ():
                    reporter.send_usage(ended=False)

    def _due(self) -> float:
        output = self.uplink.output
        if not self.ranks and output.through_launcher:  # nothing tells when a pipe is empty
            return time.monotonic() + DELIVERY_POLL
        deadlines = [
            output.due,
            self._late_stop[0],
            self.stopper.due,
            *(rank.due for rank in self.ranks),
        ]
        return min(self._next_heartbeat, self.uplink.control.due, output.link.due, *deadlines)

    def _poll(self, timeout: float, read_output: bool) -> list[tuple[Callable[[int], object], int]]:
        poll, output = select.poll(), self.uplink.output
        handlers: dict[int, Callable[[int], object]] = {}

        def watch(descriptor: int, events: int, handler: Callable[[int], object]) -> None:
            if descriptor >= 0:
                poll.register(descriptor, events)
                handlers[descriptor] = handler

        def read_rank(rank: Rank, descriptor: int, _: int) -> None:
            if descriptor not in rank.pipes or not output.is_full:
                rank.read(descriptor)

        # A pipe whose reader is gone reports an error, even if no event is asked for.
        if not self.launcher_is_gone:
            watch(2, 0, self._on_launcher_stream)
        if output.waiting_stream:
            watch(output.waiting_stream, select.POLLOUT, self._on_launcher_stream)
        watch(self._signals.fileno(), select.POLLIN, bool)
        for link in (self.uplink.control, output.link):
            watch(link.fileno(), link.events(), functools.partial(self._on_link, link))
        if self.fork_server:
            watch(self.fork_server.pipe, select.POLLIN, self._on_fork_server)
        for waited_for in self.feeder.to_poll():
            watch(*waited_for)
        for rank in self._in_turn():
            pipes = rank.pipes if read_output else ()
            for descriptor in (*pipes, rank.reporter.probe.descriptor, *rank.workers.descriptors()):
                watch(descriptor, select.POLLIN, functools.partial(read_rank, rank, descriptor))
        return [(handlers[descriptor], events) for descriptor, events in poll.poll(timeout * 1000)]

    def _in_turn(self) -> list[Rank]:
        """Rotate the ranks, so that one that floods cannot hold up the others' output."""
        if self.ranks:
            self.ranks.append(self.ranks.pop(0))
        return self.ranks

    def _on_link(self, link: Link, events: int) -> None:
        for command in link.advance(events):
            self._obey(command)

    def _on_launcher_stream(self, events: int) -> None:
        if events & (select.POLLERR | select.POLLHUP) and not self.launcher_is_gone:
            self.launcher_is_gone = True
            self.uplink.output.use_launcher()  # which now drops it
            self._stop(signal.SIGTERM, self.config.grace, after_saves=True)

    def _on_fork_server(self, _: int) -> None:
        server = self.fork_server
        assert server
        data = os.read(server.pipe, 1 << 16)
        *lines, server.unread = (server.unread + data).split(b"\n")
        for news in map(json.loads, lines):
            if "warning" in news:
                self.warn(news["warning"])
            elif "pid" in news:
                self._by_number[news["rank"]].on_start(news["pid"])
                self.family.forker = news["parent"]
                if news["parent"] != server.pid:  # it only speaks for the resident's
                    self.family.outsiders.add(server.pid)
                self._update_guard()
                if news["rank"] == self.uplink.started.rank:
                    self.uplink.send(self.uplink.started)  # --timeout counts from here
            else:
                self._by_number[news["rank"]].on_exit(news["status"])
        if not data:
            self.fork_server, self.family.forker = None, 0
            os.close(server.pipe)
            if server.status is None:
                server.status = os.waitstatus_to_exitcode(os.waitpid(server.pid, 0)[1])
            for rank in self.ranks:  # whose status nobody can now tell
                if rank.status is None:
                    rank.on_exit(server.status or -signal.SIGKILL)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._reap()
            return
        self.uplink.send(messages.Signalled(self.uplink.started.rank, number))
        reached_ranks = LAUNCHERS[self.config.launcher].signals_all_processes
        if number in ENDING:
            self.ending_signal = self.ending_signal or number
            passed = number if number == signal.SIGINT else signal.SIGTERM
            # Whoever sent it decides how long the ranks have, and then kills us.
            self._stop(None if reached_ranks else passed, NEVER, after_saves=False)
        elif reached_ranks:
            self.uplink.send(messages.Warned(self.uplink.started.rank))
        else:
            self._pass_warning(number)

    def _reap(self) -> None:
        """Take the status of each child that has ended: a rank, the fork server, or an orphan."""
        running = {rank.pid: rank for rank in self.ranks if rank.status is None}
        for pid, status in reap():
            self.family.outsiders.discard(pid)
            if pid in running:
                running[pid].on_exit(status)
            elif self.fork_server and pid == self.fork_server.pid:
                self.fork_server.status = status

    def _obey(self, command: Message) -> None:
        match command:
            case messages.Stop(number, grace, after_saves):
                self._reap()  # a rank that has already failed was not stopped
                is_passed_on = number == signal.SIGTERM and not after_saves
                if is_passed_on and LAUNCHERS[self.config.launcher].signals_all_processes:
                    self._late_stop = min(self._late_stop, (time.monotonic() + SLURM_TAKES, grace))
                else:
                    self._stop(number, grace, after_saves)
            case messages.Hold(is_saving):
                self.stopper.prepare()
                self.stopper.is_saved_elsewhere = is_saving
            case messages.AllEnded():
                self.all_ended = True
            case messages.SendSignal(number):
                self._pass_warning(number)
            case messages.Input(text):
                self.feeder.give(text.encode("latin-1"))
            case messages.TakeSnapshot(final):
                running = [rank for rank in self.ranks if rank.status is None]
                for rank in running:
                    rank.take_snapshot(final, final and rank is running[0])

    def _stop(self, number: int | None, grace: float, after_saves: bool) -> None:
        if self.fork_server and self.ranks and not any(rank.pid for rank in self.ranks):
            send_signal(-self.fork_server.pid, signal.SIGKILL)  # it is still importing
            for rank in self.ranks:
                rank.stop(None)
        self.stopper.stop(number, grace, after_saves)

    def _pass_warning(self, number: int) -> None:
        for rank in self.ranks:
            if rank.status is None and rank.pass_warning(number):
                self.uplink.send(messages.Warned(rank.number))
            elif rank.status is None:
                text = f"{signal_name(number)} is kept from ranks with no handler for it"
                self.uplink.send(Notice(rank.number, text))
