"""A helper program in a child process, which reports in records and may be given a deadline."""

import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from ezpz.common.processes import send_signal
from ezpz.common.records import JsonRecord, parse

STOP_SECONDS = 1.5
TICK = 0.02


class Child:
    stop_seconds = STOP_SECONDS  # between SIGTERM and SIGKILL
    silence = math.inf

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self.records: list[JsonRecord] = []
        self.other_lines: list[str] = []  # of stdout and stderr, until it was stopped
        self.was_stopped = False
        self._heard = time.monotonic()
        self.process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.PIPE,  # never written: its end tells the child that we are gone
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            if record := parse(line):
                self.take(record)
                self._heard = time.monotonic()
            elif line.strip() and not self.was_stopped:
                self.other_lines.append(line.strip())

    def take(self, record: JsonRecord) -> None:
        """Keep a record. This is called in the reading thread."""
        self.records.append(record)

    def allowed_silence(self) -> float:
        """Return how many seconds may pass after its last record before it is stopped."""
        return self.silence

    def is_running(self, deadline: float) -> bool:
        """Stop it if its time is up, and return whether it still runs."""
        if time.monotonic() > min(deadline, self._heard + self.allowed_silence()):
            self.stop()
        return self.process.poll() is None and not self.was_stopped

    def stop(self) -> None:
        if self.process.poll() is None and not self.was_stopped:
            self.was_stopped = True
            send_signal(self.process.pid, signal.SIGTERM)

    def close(self, deadline: float) -> None:
        """Read the rest of its output until `deadline`, and kill what a stop has left."""
        self._reader.join(max(0, deadline - time.monotonic()))
        if self.was_stopped:
            send_signal(-self.process.pid, signal.SIGKILL)
        if self.process.stdin:
            self.process.stdin.close()


def wait(
    children: Sequence[Child],
    deadline: float = math.inf,
    on_tick: Callable[[], object] = lambda: None,
) -> None:
    """Wait for the children, and stop those that run out of time."""
    try:
        # This returns by `stop_seconds` after the deadline, even if a child is stuck in the kernel.
        while [child for child in children if child.is_running(deadline)]:
            on_tick()
            time.sleep(TICK)
    finally:
        for child in children:
            child.stop()
        stopped_at = time.monotonic()
        for child in children:
            child.close(stopped_at + child.stop_seconds)


def end_with_parent() -> None:
    """In a child, send this process SIGTERM when its parent dies, which closes our stdin."""
    parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait_for_parent() -> None:
        os.read(parent, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait_for_parent, daemon=True).start()
