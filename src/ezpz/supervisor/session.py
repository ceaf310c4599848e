"""What a launch keeps across its attempts: output, signals and the run folder."""

import os
import select
import time
from collections.abc import Callable

from ezpz.common.messages import Printer
from ezpz.common.signals import ENDING, job_signals
from ezpz.diagnosis.slow.findings import UsageFinding
from ezpz.diagnosis.verdict import Verdict
from ezpz.plan.code import installed_packages
from ezpz.plan.plan import Plan
from ezpz.supervisor.output import OutputRelay
from ezpz.supervisor.recorder import FolderWriter
from ezpz.supervisor.residents import Residents
from ezpz.supervisor.starts import Starts
from ezpz.supervisor.stdin import InputRelay
from ezpz.supervisor.writer import Writer


class Session:
    def __init__(self, plan: Plan, residents: Residents | None = None) -> None:
        self.directory, self.torch_version = os.getcwd(), installed_packages().get("torch", "")
        self.folder = FolderWriter()
        self.starts = Starts(plan, self.folder)
        self.ending_signal = 0
        self.job_end: str | None = None  # the `End` for which the scheduler has stopped it
        self.warned_of_the_end = False
        self.program_was_warned = False  # and not only the launch
        self.verdicts: list[Verdict] = []  # of the attempts before this one
        self.findings: Callable[[], list[UsageFinding]] = list  # of the last attempt
        self.residents = residents  # a sweep's; or the launch's own, once it has started them
        self.input: InputRelay | None = None  # to its own residents
        log_folder = self.folder.path if plan.asked.log_ranks else None
        self.output = OutputRelay(
            Writer(plan.asked.label, log_folder, lambda: bool(self.ending_signal))
        )
        self.printer = Printer(self.output.say)
        self.signals = job_signals()
        self._warnings: set[str] = set()

    def warn(self, text: str, subject: str = "") -> None:
        """Warn once of each text."""
        if text not in self._warnings:
            self._warnings.add(text)
            self.printer.warn(f"{subject} {text}" if subject else text)

    def dismiss_residents(self) -> None:
        """End the launch's own residents."""
        if self.residents and self.input:
            self.input.close()
            self.residents.close()
            self.residents = self.input = None

    def take_signals(self) -> list[int]:
        numbers = self.signals.take()
        for number in numbers:
            if number in ENDING:
                self.ending_signal = self.ending_signal or number
            else:
                self.warned_of_the_end = True
        return numbers

    def pause(self, seconds: float) -> None:
        """Wait, but no longer once the launch is told to end."""
        deadline = time.monotonic() + seconds
        while not self.ending_signal and (left := deadline - time.monotonic()) > 0:
            select.select([self.signals], [], [], left)
            self.take_signals()

    def wait_for_output(self) -> None:
        """Wait until all that was said is written. A signal shortens the wait for a reader."""
        self.take_signals()
        news = self.output.news.fileno()
        while not self.output.is_idle():
            if news in select.select([self.signals.fileno(), news], [], [])[0]:
                self.output.news.clear()
            self.take_signals()

    def record(self, verdict: Verdict, final: bool) -> None:
        self.folder.write_verdicts([*self.verdicts, verdict], final, self.job_end)

    def close(self) -> None:
        self.dismiss_residents()
        self.folder.release_tables()
        if not self.folder.close():
            self.warn(
                f"the file system of {self.folder.shown} does not answer; it lacks the verdict"
            )
        self.wait_for_output()
        self.output.close()
        self.signals.close()
