"""An agent's main loop: relay output, obey the supervisor, report how each rank ends."""

import contextlib
import json
import os
import select
import signal
import time

from ezpz.launch import abort
from ezpz.launch.agent.channel import Channel
from ezpz.launch.agent.rank import KEPT_BYTES, NOTES, Rank
from ezpz.launch.protocol import STDERR, Event, Orders
from ezpz.launch.signals import ENDING, WARNINGS, SignalPipe, signal_name
from ezpz.launch.sweep import AGENT_ID, send, sweep

SIGNALS = (*ENDING, *WARNINGS, signal.SIGWINCH, signal.SIGCHLD)
NEVER = float("inf")
# How long a rank's children may go on writing after it has ended.
LINGER = 1.0
CHILDRENS_GRACE, CHILDREN_POLL = 2.0, 0.02
DUMP_PATIENCE, DUMP_QUIET = 1.5, 0.2
# A pipe holds 16 reads at most, unless somebody keeps filling it.
LAST_READS = 16


class Watch:
    def __init__(self, orders: Orders, channel: Channel, ranks: list[Rank], held: bool) -> None:
        self.orders = orders
        self.channel = channel
        self.ranks = ranks
        self.held = held  # it stays after its ranks, until the supervisor releases it
        self.first = ranks[0].number
        self.commands_read = 0
        self.unsent_input = b""
        self.input_ended = False
        self.status = 0

    def run(self) -> int:
        """Returns the status of a rank that failed by itself, or 0."""
        signals = SignalPipe(SIGNALS)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        next_heartbeat = 0.0
        while self.ranks or self.held:
            deadlines = [min(rank.kill_at, rank.dump_due) for rank in self.ranks]
            wait = min([next_heartbeat, *deadlines]) - time.monotonic()
            polling = any(rank.children_told for rank in self.ranks)
            self._relay(signals, min(wait, CHILDREN_POLL) if polling else wait)
            for number in signals.take():
                self._on_signal(number)
            if time.monotonic() >= next_heartbeat:
                self.channel.event(self.first, "alive")
                next_heartbeat = time.monotonic() + self.orders.heartbeat
            if self.channel.broken:
                self.held = False
                self._stop(signal.SIGTERM, self.orders.grace)
            self.ranks = [rank for rank in self.ranks if not self._tend(rank)]
        sweep((), os.environ[AGENT_ID])
        return self.status

    def _relay(self, signals: SignalPipe, timeout: float) -> None:
        owners = {pipe: rank for rank in self.ranks for pipe in rank.pipes}
        poll = select.poll()
        for descriptor in (*owners, signals.fileno()):
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(max(timeout, 0) * 1000):
            if descriptor in owners and descriptor in owners[descriptor].pipes:
                self._read(owners[descriptor], descriptor)

    def _read(self, rank: Rank, pipe: int) -> bool:
        try:
            data = os.read(pipe, 65536)
        except BlockingIOError:
            return False
        except ConnectionResetError:  # it ended without reading a request
            data = b""
        kind = rank.pipes[pipe]
        if not data:
            os.close(pipe)
            del rank.pipes[pipe]
        elif kind == NOTES:
            for word, text in rank.read_notes(data):
                self._on_note(rank, word, text)
            if rank.dump and rank.dump_due != NEVER:
                rank.dump_due = time.monotonic() + DUMP_QUIET
        else:
            if kind == STDERR:
                abort.keep_words(self.orders.control_file, data)
                rank.stderr_tail = (rank.stderr_tail + data)[-KEPT_BYTES:]
            self.channel.output(rank.number, kind, data)
        return bool(data)

    def _drain(self, rank: Rank) -> None:
        for pipe in list(rank.pipes):
            for _ in range(LAST_READS):
                if pipe not in rank.pipes or not self._read(rank, pipe):
                    break

    def _on_note(self, rank: Rank, word: str, text: str) -> None:
        if word == "python" and text.isdecimal():
            rank.python_pids, rank.traceback = [*rank.programs(), int(text)], ""
        elif word == "thread" and text.isdecimal():
            rank.dump_thread = int(text)
        elif word == "raised":
            rank.traceback = text
            if rank.is_python():  # it has failed, however long its exit takes
                self._report_failure(rank, 1)
        elif word in ("arrived", "joined"):
            self.channel.event(rank.number, word)

    def _on_signal(self, number: int) -> None:
        if number in ENDING:
            self.held = False
            self.channel.event(self.first, "signalled", signal=number)
            self._stop(number if number == signal.SIGINT else signal.SIGTERM, self.orders.grace)
        elif number in WARNINGS and self.orders.launcher == "srun":
            self.channel.event(self.first, "warned")  # Slurm has signalled the ranks itself
        elif number != signal.SIGCHLD:
            for command in self._new_commands():
                self._obey(command)

    def _new_commands(self) -> list[Event]:
        try:
            with open(self.orders.control_file, "rb") as file:
                file.seek(self.commands_read)
                text = file.read().rpartition(b"\n")[0]
        except OSError:
            self.channel.event(self.first, "deaf")
            self.held = False
            return [{"do": "stacks"}]  # the one thing that is harmless to guess
        self.commands_read += len(text)
        return [json.loads(line) for line in text.splitlines() if line]

    def _obey(self, command: Event) -> None:
        if command["do"] == "stop":
            self._stop(command["signal"], command["grace"])
        elif command["do"] == "release":
            self.held = False
        elif command["do"] == "input":
            self.unsent_input += command["text"].encode("latin-1")
            self.input_ended = not command["text"]
        for rank in self.ranks:
            if command["do"] == "signal" and rank.status is None:
                if not rank.warn(command["signal"]):
                    name = signal_name(command["signal"])
                    text = f"{name} is kept from ranks with no handler for it"
                    self.channel.event(rank.number, "warning", text=text)
            elif command["do"] == "stacks":
                rank.dump_due = time.monotonic() + DUMP_PATIENCE * rank.ask_for_stack()

    def _stop(self, number: int, grace: float) -> None:
        for rank in self.ranks:
            self._reap(rank)
            if not rank.stopped and not rank.reported:
                rank.ask_to_end(number)
            rank.stopped = True
            rank.kill_at = min(rank.kill_at, time.monotonic() + grace)

    def _tend(self, rank: Rank) -> bool:
        """True once the rank and its process group are gone."""
        self._reap(rank)
        self._feed(rank)
        now = time.monotonic()
        if now >= rank.dump_due:
            self._report_stack(rank)
        overdue = now >= rank.kill_at
        if rank.status is None:
            if overdue:
                send(-rank.pid, signal.SIGKILL)
                rank.kill_at = now + LINGER
            return False
        if not rank.children_told and (overdue or not rank.pipes):
            rank.children_told, overdue = True, False
            rank.kill_at = now + min(CHILDRENS_GRACE, self.orders.grace)
            send(-rank.pid, signal.SIGTERM)
        if not overdue and (not rank.children_told or send(-rank.pid, 0)):
            return False
        send(-rank.pid, signal.SIGKILL)
        self._drain(rank)
        for descriptor in rank.descriptors():
            os.close(descriptor)
        return True

    def _report_stack(self, rank: Rank) -> None:
        if rank.force_stack():
            rank.dump_due = time.monotonic() + DUMP_PATIENCE
            return
        from ezpz.launch.stack import read_dump

        stack = read_dump(rank.dump.decode(errors="replace"), crashed=False)
        self.channel.event(rank.number, "stack", stack=stack, python=bool(rank.python_pids))
        rank.dump_due = NEVER

    def _feed(self, rank: Rank) -> None:
        if rank.stdin is None:
            return
        with contextlib.suppress(OSError):
            self.unsent_input = self.unsent_input[os.write(rank.stdin, self.unsent_input) :]
        if self.input_ended and not self.unsent_input:
            os.close(rank.stdin)
            rank.stdin = None

    def _reap(self, rank: Rank) -> None:
        if rank.status is not None:
            return
        pid, status = os.waitpid(rank.pid, os.WNOHANG)
        if not pid:
            return
        rank.status = os.waitstatus_to_exitcode(status)
        self._drain(rank)
        if rank.status:
            self._report_failure(rank, rank.status)
        self.channel.event(rank.number, "ended", status=rank.status, stopped=rank.stopped)
        # A stopped wrapper script ends at once, while the program inside it is still saving.
        if not rank.stopped or rank.is_python():
            rank.kill_at = min(rank.kill_at, time.monotonic() + LINGER)

    def _report_failure(self, rank: Rank, status: int) -> None:
        by_our_hand = -status in (*ENDING, signal.SIGKILL) or status - 128 in ENDING
        interrupted = rank.traceback.rstrip().endswith("KeyboardInterrupt")
        if rank.reported or (rank.stopped and (by_our_hand or interrupted)):
            return
        from ezpz.launch.agent.cause import describe

        rank.reported = True
        failure = describe(status, rank.traceback, rank.stderr_tail.decode(errors="replace"))
        self.channel.event(rank.number, "failed", late=rank.stopped, **failure)
        if not rank.stopped and failure["kind"] != "lost":
            self.status = self.status or failure["status"]
