"""Whatever may crash or hang runs in a child, which reports in lines of JSON."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ezpz.common.processes import send_signal
from ezpz.doctor.finding import WARNING, Check, CheckContext, Finding

Record = dict[str, Any]

MARK = "ezpz-doctor "
STOP_SECONDS = 1.5
# The current folder is left off sys.path: a user's `random.py` is a finding, not a crash.
START = """import sys
sys.path[:] = filter(None, sys.path)
import {module}, json
from ezpz.doctor.finding import CheckContext
{module}.main(CheckContext(*json.loads(sys.argv[1])))"""


def python_command(module: str, context: CheckContext) -> list[str]:
    """The command that calls `main(context)` of the module ezpz.doctor.MODULE."""
    return [sys.executable, "-c", START.format(module=f"ezpz.doctor.{module}"), json.dumps(context)]


def emit(**record: Any) -> None:
    """In a child, send a record to the doctor: `doing`, `finding`, `done`, or a probe's own."""
    where = {"node": os.getenv("GROUP_RANK"), "slurm_name": os.getenv("SLURMD_NODENAME")}
    print(f"\n{MARK}{json.dumps(record | where)}", flush=True)


def run_checks(checks: Mapping[str, Check], context: CheckContext) -> None:
    for name, check in checks.items():
        emit(doing=name)
        try:
            for finding in check(context):
                emit(finding=finding)
        except Exception as error:  # the other checks still count
            cause = f"could not be checked: {type(error).__name__}: {error}"
            emit(finding=Finding(name, WARNING, cause, "ezpz doctor"))
    emit(doing="", done=True)


def findings_in(records: Iterable[Record]) -> list[Finding]:
    return [Finding(*record["finding"]) for record in records if "finding" in record]


def last(records: Sequence[Record], key: str) -> Any:
    """The latest value of `key` in these records, or None."""
    return next((record[key] for record in reversed(records) if key in record), None)


class Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self.records: list[Record] = []
        self.other_lines: list[str] = []
        self.timed_out = False
        self._heard = time.monotonic()
        self.process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            _, mark, text = line.partition(MARK)
            if mark:
                with contextlib.suppress(ValueError):
                    self.take(json.loads(text))
                    self._heard = time.monotonic()
            elif line.strip():
                self.other_lines.append(line.strip())

    def take(self, record: Record) -> None:
        self.records.append(record)

    def allowed_silence(self) -> float:
        """How many seconds may pass after its last record before it is stopped."""
        return float("inf")

    def is_running(self, deadline: float) -> bool:
        if self.process.poll() is not None:
            return False
        if not self.timed_out and time.monotonic() > min(
            deadline, self._heard + self.allowed_silence()
        ):
            self.timed_out = True
            send_signal(self.process.pid, signal.SIGTERM)
        return not self.timed_out


def wait(children: Sequence[Child], deadline: float) -> None:
    """Wait for the children, and stop those that run out of time.

    It returns by STOP_SECONDS after the deadline, even if a child is stuck in the kernel.
    """
    try:
        _until(lambda: not sum(child.is_running(deadline) for child in children), float("inf"))
    finally:
        for child in children:
            child.is_running(deadline=0)
        _until(lambda: not any(child._reader.is_alive() for child in children), STOP_SECONDS)
        for child in children:
            if child.timed_out:
                send_signal(-child.process.pid, signal.SIGKILL)


def _until(condition: Callable[[], bool], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(0.02)
