"""Makes the run folder and writes to it. A file system that is full or stalls stops nothing."""

import contextlib
import functools
import itertools
import json
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable

from ezpz.common import gpu_record
from ezpz.common.files import hide_from_git, write_atomically
from ezpz.common.secrets import redact
from ezpz.diagnosis import stored
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.diagnosis.verdict import Verdict
from ezpz.plan.code import describe_code
from ezpz.probe.ezpz_probe import files
from ezpz.store import run_folder
from ezpz.store.records import FORMAT, as_json
from ezpz.store.run_folder import REQUESTS, SavedVerdict

REQUEST_POLL, CLOSE_TIMEOUT, CODE_TIMEOUT = 0.5, 10.0, 0.5
# This file keeps room for the verdict, on a disk that the job fills.
RESERVE, RESERVE_BYTES = "reserve", 16 << 10


class FolderWriter:
    """Once the folder is made, only its own thread touches the file system."""

    def __init__(self) -> None:
        self.warning, self.has_tables = "", False
        self.shown = self._create()
        self.path = os.path.abspath(self.shown)
        self._requests: deque[str] = deque()
        self._requests_seen = 0
        self._began = self._last_touch = time.monotonic()
        self._latest: dict[str, Callable[[], str]] = {}
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="ezpz-recorder", daemon=True)
        self._thread.start()
        self._code_thread: threading.Thread | None = None
        self.write(RESERVE, " " * RESERVE_BYTES)

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def write(self, name: str, text: str) -> None:
        self._tasks.put(functools.partial(write_atomically, self.file(name), text))

    def write_latest(self, name: str, make: Callable[[], str]) -> None:
        """Write a file that is rewritten often. While the disk stalls, only the newest is kept."""
        self._latest[name] = make
        self._tasks.put(functools.partial(self._write_latest, name))

    def write_now(self, name: str, text: str) -> bool:
        """Write a file that the next attempt reads, and tell whether that worked."""
        try:
            write_atomically(self.file(name), text)
        except OSError:
            return False
        return True

    def write_code(self, directory: str) -> None:
        """Record which code runs, in a thread for which nothing waits long, as git may be slow."""

        def describe() -> None:
            with contextlib.suppress(OSError, ValueError):
                for content in describe_code(directory):
                    self.write(run_folder.CODE, as_json(content))

        self._code_thread = threading.Thread(target=describe, name="ezpz-code", daemon=True)
        self._code_thread.start()

    def write_verdicts(self, verdicts: list[Verdict], final: bool, job_end: str | None) -> None:
        """Record the last attempt's verdict, with those before it."""
        *earlier, last = map(_as_saved, verdicts)
        if final:
            self._tasks.put(functools.partial(os.remove, self.file(RESERVE)))
        seconds = round(time.monotonic() - self._began, 1)
        last = last._replace(job_end=job_end, final=final, seconds=seconds, earlier=earlier)
        self.write(run_folder.VERDICT, as_json(last))

    def write_evidence(self, attempt: int, evidence: Evidence, ending: Ending) -> None:
        content = {"format": FORMAT, **stored.to_json(evidence, ending)}
        self.write(run_folder.evidence_name(attempt), json.dumps(content) + "\n")

    def write_gpus(self, evidence: Evidence) -> None:
        """Leave word of the nodes' GPUs and drivers, for the next set-up on a login node."""
        started = sorted(
            evidence.agents.values(), key=lambda agent: agent.rank in evidence.failures
        )
        if gpus := {agent.host: agent.gpu for agent in started if agent.gpu}:
            self._tasks.put(functools.partial(gpu_record.remember, gpus))

    def release_tables(self) -> None:
        """Let later launches read the tables that this one's ranks wrote."""
        if self.has_tables:
            self._tasks.put(functools.partial(files.claim, self.path, ""))

    def take_requests(self) -> list[str]:
        """Return the tokens that `ezpz stacks` has added since the last call."""
        return [self._requests.popleft() for _ in range(len(self._requests))]

    def answer_requests(self, tokens: list[str], lines: list[str]) -> None:
        self.write(run_folder.STACKS, "\n".join([" ".join(tokens), *lines, ""]))

    def close(self) -> bool:
        """Tell whether the file system took all that there was to write in time."""
        if self._code_thread:
            self._code_thread.join(CODE_TIMEOUT)
        self._tasks.put(None)
        self._thread.join(CLOSE_TIMEOUT)
        return not self._thread.is_alive()

    def _create(self) -> str:
        stamp = time.strftime("%Y-%m-%d-%H%M%S")
        for root in run_folder.run_roots():
            try:
                os.makedirs(root, exist_ok=True)
                for number in itertools.count(1):
                    path = os.path.join(root, stamp if number == 1 else f"{stamp}-{number}")
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(path, 0o700)
                        write_atomically(os.path.join(path, REQUESTS), "\n")
                        hide_from_git(path)
                        return path
            except OSError as error:
                self.warning = (
                    self.warning or f"cannot write a run folder in {root}: {error.strerror}"
                )
        import tempfile

        with contextlib.suppress(OSError):
            return tempfile.mkdtemp(prefix="ezpz-run-")
        return os.devnull

    def _run(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=REQUEST_POLL)
            except queue.Empty:
                task = self._read_requests
            if task is None:
                return
            with contextlib.suppress(OSError, ValueError):
                task()

    def _write_latest(self, name: str) -> None:
        if make := self._latest.pop(name, None):
            with contextlib.suppress(Exception):  # this thread has the verdict still to write
                write_atomically(self.file(name), make())

    def _read_requests(self) -> None:
        with open(self.file(REQUESTS)) as file:
            if time.monotonic() - self._last_touch > run_folder.TOUCH_INTERVAL:
                self._last_touch = time.monotonic()
                os.utime(file.fileno())
            tokens = file.read().split()
        self._requests.extend(tokens[self._requests_seen :])
        self._requests_seen = len(tokens)


def _as_saved(verdict: Verdict) -> SavedVerdict:
    lines = list(map(redact, verdict.lines()))
    facts = verdict.kind, verdict.status, verdict.rank, verdict.host, redact(verdict.cause)
    return SavedVerdict(*facts, lines, verdict.certain, verdict.hides_a_crash)
