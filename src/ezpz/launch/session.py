"""What a launch keeps across its attempts: options, output, signals and the run folder."""

import os
import select
import signal
import time

from ezpz.errors import EzpzError
from ezpz.launch.options import Options, read_seconds
from ezpz.launch.output import Output
from ezpz.launch.run_folder import RunFolder
from ezpz.launch.signals import ENDING, WARNINGS, SignalPipe
from ezpz.launch.verdict import Verdict


def seconds_setting(name: str, default: float) -> float:
    try:
        return read_seconds(os.environ.get(name) or str(default))
    except ValueError as wanted:
        raise EzpzError(f"{name} is not {wanted}", f"unset it to use {default:g}") from None


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.folder = RunFolder()
        log_folder = self.folder.path if options.log_ranks else None
        self.output = Output(options.label, log_folder, self.is_ending)
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        ending = ENDING[:-1] if under_nohup else ENDING
        self.signals = SignalPipe((*ending, *WARNINGS))
        self.ending_signal = 0
        self.warned_of_the_end = False
        self.verdicts: list[Verdict] = []
        self._untaken: list[int] = []
        self._warnings: set[str] = set()

    def warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.output.say(f"ezpz: warning: {text}")

    def is_ending(self) -> bool:
        for number in self.signals.take():
            self._untaken.append(number)
            if number in ENDING:
                self.ending_signal = self.ending_signal or number
            else:
                self.warned_of_the_end = True
        return bool(self.ending_signal)

    def take_signals(self) -> list[int]:
        self.is_ending()
        numbers, self._untaken = self._untaken, []
        return numbers

    def pause(self, seconds: float) -> None:
        """Returns early if the launch is told to end."""
        deadline = time.monotonic() + seconds
        while not self.is_ending() and (left := deadline - time.monotonic()) > 0:
            select.select([self.signals], [], [], left)

    def record(self, verdict: Verdict, final: bool) -> None:
        self.folder.write_verdicts([*self.verdicts, verdict], final)
