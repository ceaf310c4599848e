"""Signals as input to a select loop."""

import contextlib
import os
import signal
from collections.abc import Iterable

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Schedulers send these some time before the job's end.
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)


class SignalPipe:
    """Collects signals until it is closed. Off the main thread Python allows no handler."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self._read, self._write = os.pipe()
        os.set_blocking(self._read, False)
        os.set_blocking(self._write, False)
        self._previous = {}
        with contextlib.suppress(ValueError):
            self._previous_wakeup = signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)
            self._previous = {number: signal.signal(number, lambda *_: None) for number in numbers}

    def fileno(self) -> int:
        return self._read

    def take(self) -> list[int]:
        try:
            return [number for number in os.read(self._read, 4096) if number in self._previous]
        except BlockingIOError:
            return []

    def close(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._previous:
            signal.set_wakeup_fd(self._previous_wakeup)
        os.close(self._read)
        os.close(self._write)


def job_signals() -> SignalPipe:
    """Collect the signals that end a job or warn of that. Under nohup, SIGHUP stays ignored."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    ending = [number for number in ENDING if number != signal.SIGHUP or not under_nohup]
    return SignalPipe((*ending, *WARNINGS))
