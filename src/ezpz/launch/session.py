"""What a launch keeps across its attempts: options, output, signals and the run folder."""

import os
import select
import signal
import time

from ezpz.errors import EzpzError
from ezpz.launch.options import Options
from ezpz.launch.output import Output
from ezpz.launch.run_folder import RunFolder
from ezpz.launch.signals import SignalPipe
from ezpz.launch.verdict import Verdict

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def seconds_setting(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    if not text.replace(".", "", 1).isdecimal():
        raise EzpzError(
            f"{name}={text!r} is not a number of seconds", f"unset it to use {default:g}"
        )
    return float(text)


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.folder = RunFolder()
        self.output = Output(options.label, self.folder.path if options.log_ranks else None)
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        ending = ENDING_SIGNALS[:-1] if under_nohup else ENDING_SIGNALS
        self.signals = SignalPipe((*ending, signal.SIGUSR1, signal.SIGUSR2))
        self.ending_signal = 0
        self.warned_of_the_end = False
        self.verdicts: list[Verdict] = []
        self._warnings: set[str] = set()

    def warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.output.say(f"ezpz: warning: {text}")

    def take_signals(self) -> list[int]:
        numbers = self.signals.take()
        for number in numbers:
            if number in ENDING_SIGNALS:
                self.ending_signal = self.ending_signal or number
            else:
                self.warned_of_the_end = True
        return numbers

    def pause(self, seconds: float) -> None:
        """Returns early if the launch is told to end."""
        deadline = time.monotonic() + seconds
        while not self.ending_signal and (left := deadline - time.monotonic()) > 0:
            select.select([self.signals], [], [], left)
            self.take_signals()

    def record(self, verdict: Verdict, final: bool) -> None:
        self.folder.write_verdicts([*self.verdicts, verdict], final)
