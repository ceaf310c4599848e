"""What a launch keeps across its attempts: options, output, signals and the run folder."""

import contextlib
import os
import select
import signal
import sys
import time

from ezpz.common.messages import Printer
from ezpz.launch.diagnosis.evidence import Ending, Evidence
from ezpz.launch.diagnosis.verdict import Verdict
from ezpz.launch.options import Options
from ezpz.launch.signals import ENDING, WARNINGS, SignalPipe
from ezpz.launch.supervisor.limits import read_limits
from ezpz.launch.supervisor.output import OutputRelay
from ezpz.launch.supervisor.recorder import Recorder
from ezpz.launch.supervisor.writer import Writer


class Session:
    def __init__(self, options: Options) -> None:
        self.options, self.limits = options, read_limits(options)
        self.directory, self.torch_version = os.getcwd(), _torch_version()
        self.folder = Recorder()
        self.ending_signal = 0
        self.warned_of_the_end = False
        self.verdicts: list[Verdict] = []  # of the attempts before this one
        log_folder = self.folder.path if options.log_ranks else None
        self.output = OutputRelay(
            Writer(options.label, log_folder, lambda: bool(self.ending_signal))
        )
        self.printer = Printer(self.output.say)
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        ending = [number for number in ENDING if number != signal.SIGHUP or not under_nohup]
        self.signals = SignalPipe((*ending, *WARNINGS))
        self._warnings: set[str] = set()

    def warn(self, text: str, subject: str = "") -> None:
        """Once for each text."""
        if text not in self._warnings:
            self._warnings.add(text)
            self.printer.warn(f"{subject} {text}" if subject else text)

    def take_signals(self) -> list[int]:
        numbers = self.signals.take()
        for number in numbers:
            if number in ENDING:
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

    def wait_for_output(self) -> None:
        """Until all that was said has been written. A signal shortens the wait for a reader."""
        self.take_signals()
        news = self.output.news.fileno()
        while not self.output.is_idle():
            if news in select.select([self.signals.fileno(), news], [], [])[0]:
                self.output.news.clear()
            self.take_signals()

    def record(self, verdict: Verdict, final: bool) -> None:
        self.folder.write_verdicts([*self.verdicts, verdict], final)

    def keep_evidence(self, evidence: Evidence, ending: Ending) -> None:
        self.folder.write_evidence(len(self.verdicts), evidence, ending)

    def close(self) -> None:
        if not self.folder.close():
            self.warn(
                f"the file system of {self.folder.shown} does not answer; it lacks the verdict"
            )
        self.wait_for_output()
        self.output.close()
        self.signals.close()


def _torch_version() -> str:
    """From its folder's name: importlib.metadata would cost more than the rest of a launch."""
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.startswith("torch-") and name.endswith(".dist-info"):
                    return name.removeprefix("torch-").removesuffix(".dist-info")
    return ""
