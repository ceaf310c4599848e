"""One rank, as its agent sees it: its pipes, its signals, and its end."""

import os
import re
import signal
import time

from ezpz.agent.family import Family
from ezpz.agent.link import NEVER
from ezpz.agent.output import PAUSE, LineBuffer, Output
from ezpz.agent.reporter import Reporter
from ezpz.agent.workers import Workers
from ezpz.common.processes import read_proc, send_signal
from ezpz.common.python_command import SHELLS
from ezpz.protocol.wire import STDERR, STDOUT

POLL = 0.02
# A pipe holds 16 reads at most, unless somebody keeps filling it.
READ_SIZE, LAST_READS = 1 << 16, 16


class Rank:
    def __init__(
        self,
        reporter: Reporter,
        stdout: int,
        stderr: int,
        output: Output,
        family: Family,
        workers: Workers,
    ) -> None:
        self.reporter, self.workers = reporter, workers
        self._stop_signal = 0
        self.number = reporter.rank
        self.pid = 0  # until it is started; also its process group
        self.status: int | None = None  # negative for a signal
        self.stopped = self._is_stopped_wrapper = False
        self.pipes = {stdout: STDOUT, stderr: STDERR}  # the open ones
        self._output, self._family = output, family
        self._lines = {STDOUT: LineBuffer(), STDERR: LineBuffer()}

    @property
    def is_running(self) -> bool:
        """Whether it runs. A stopped wrapper ends at once, while its program may still save."""
        if self._stop_signal and self.workers.programs():
            return True
        if self.status is None or not self._is_stopped_wrapper:
            return self.status is None
        return bool(self.programs() if self.reporter.probe.pids else self.pipes)

    @property
    def due(self) -> float:
        if self.status is not None and self.is_running:
            return time.monotonic() + POLL
        own = NEVER if self.workers.are_answering else self.reporter.due
        return min(own, self.workers.due, *(each.due for each in self._lines.values()))

    @property
    def reporters(self) -> list[Reporter]:
        return [self.reporter, *(worker.reporter for worker in self.workers.running)]

    def take_snapshot(self, final: bool, with_addresses: bool) -> None:
        for at, worker in enumerate(self.workers.running):
            worker.reporter.take_snapshot(final, worker, with_addresses and not at)
        self.reporter.take_snapshot(final, self, with_addresses)

    def read(self, descriptor: int) -> bool:
        is_probe = descriptor == self.reporter.probe.descriptor
        if not is_probe and descriptor not in self.pipes:
            if descriptor in self.workers.descriptors():
                # What they printed before may say why they failed.
                self._drain(*() if self._output.is_full else self.pipes)
                self.workers.read()
            return False
        try:
            data = os.read(descriptor, READ_SIZE)
        except BlockingIOError:
            return False
        except ConnectionResetError:  # it ended without reading a request
            data = b""
        if is_probe:
            if b'"failed"' in data:  # what it printed before may say why
                self._drain(*self.pipes)
            self.reporter.on_probe(data, self)
        else:
            stream = self.pipes[descriptor] if data else self.pipes.pop(descriptor)
            lines = self._lines[stream]
            self._output.write(self.number, stream, lines.add(data) if data else lines.take())
            if stream == STDERR:
                self.reporter.on_stderr(data)
                self.workers.on_stderr(data)
            elif data:
                for reporter in self.reporters:
                    reporter.on_stdout(data)
        if not data:
            os.close(descriptor)
        return bool(data)

    def postpone(self) -> None:
        """Hold unfinished lines longer: the agent was not reading, so the rank did not pause."""
        for lines in self._lines.values():
            if lines.due != NEVER:
                lines.due = time.monotonic() + PAUSE

    def programs(self) -> list[int]:
        """Return the Python processes that are running, but not their workers."""
        pids = dict.fromkeys(self.reporter.probe.pids)
        # In a container, the probe's process id may not be the one that this node knows.
        return [
            pid
            for pid in pids
            if (self.status is None if pid == self.pid else not self.pid or self._family.has(pid))
        ]

    def is_python(self) -> bool:
        """Tell whether the rank is Python itself, with no script or `uv run` in between."""
        return not self.pid or self.pid in self.reporter.probe.pids

    def stop(self, number: int | None) -> None:
        """Signal the rank, and mark it as stopped. With no `number`, only mark it."""
        if self.status is None and not self.stopped:
            self._is_stopped_wrapper = not self.is_python()
        if number and self.pid and not self.stopped:
            # Its loader workers are spared, since the program needs them while it saves.
            targets = self.programs()
            if self.status is None and not self.is_python():
                targets.append(self.pid if targets else -self.pid)
            for pid in targets:
                send_signal(pid, number)
            self._stop_signal = number
        self.stopped = True
        self.workers.mark_stopped()

    def on_kill(self) -> None:
        self.stopped, self._is_stopped_wrapper = True, False
        self.workers.mark_stopped()

    def pass_warning(self, number: int) -> bool:
        """Pass the signal on, and tell if any process handles it. A warning must not kill."""
        programs = self.workers.programs() or self.programs() or [self.pid]
        listeners = [pid for pid in programs if pid and _handles(pid, number)]
        if not listeners and self.pid and _has_trap(self.pid, number):
            listeners = [self.pid]
        for pid in listeners:
            send_signal(pid, number)
        return bool(listeners)

    def on_start(self, pid: int) -> None:
        self.pid = pid
        self._family.groups.add(pid)

    def on_exit(self, status: int) -> None:
        self.status = status
        self._drain(*self.pipes, self.reporter.probe.descriptor)
        self.workers.read()
        # DeepSpeed's launcher dies of the signal, and does not pass it on.
        for pid in self.workers.programs() if self._stop_signal and not self.programs() else ():
            send_signal(pid, self._stop_signal)
        if unprinted := self.reporter.on_exit(status, self):
            self._output.write(self.number, STDERR, self._lines[STDERR].add(unprinted))

    def tend(self, now: float) -> None:
        """Do what was due at `now`, which is before the pipes were last polled."""
        self.workers.tend(now)
        if not self.workers.are_answering:  # the supervisor waits only for our own snapshot
            self.reporter.tend()
        for stream, lines in self._lines.items():
            if now >= lines.due:
                self._output.write(self.number, stream, lines.take())

    def _drain(self, *descriptors: int) -> None:
        for descriptor in descriptors:
            for _ in range(LAST_READS):
                if descriptor < 0 or not self.read(descriptor):
                    break

    def close(self) -> None:
        self._drain(*self.pipes, self.reporter.probe.descriptor)
        self.workers.read()
        self.workers.tend(NEVER)
        for stream, lines in self._lines.items():
            self._output.write(self.number, stream, lines.take())
        for descriptor in (*self.pipes, self.reporter.probe.descriptor):
            if descriptor >= 0:
                os.close(descriptor)


def _has_trap(pid: int, number: int) -> bool:
    """Tell whether it is a shell with a trap. Wrappers such as `uv run` only pass signals on."""
    try:
        is_shell = os.path.basename(os.readlink(f"/proc/{pid}/exe")) in SHELLS
    except OSError:
        return False
    # For a trap on EXIT, bash catches every fatal signal, and then dies of it.
    return is_shell and _handles(pid, number) and not _handles(pid, signal.SIGVTALRM)


def _handles(pid: int, number: int) -> bool:
    """Tell whether the process has a handler for the signal. Without /proc, assume that it has."""
    caught = re.search(r"\nSigCgt:\s*(\w+)", read_proc(pid, "status"))
    return not caught or bool(int(caught[1], 16) >> (number - 1) & 1)
