"""A launch's private folder. docs/failures.md describes its files; `format` versions them."""

import contextlib
import itertools
import json
import os
import time
from typing import Any

from ezpz.common.secrets import redact
from ezpz.launch.verdict import Verdict

FORMAT = 1
RUN, VERDICT, HOSTS, REQUESTS, STACKS = "run.json", "verdict.json", "hosts", "requests", "stacks"
# The supervisor touches REQUESTS this often, so that another host can tell that it is alive.
PULSE = 10.0


def run_roots() -> list[str]:
    """Where run folders go, in order of preference."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    first = os.environ.get("EZPZ_RUNS_DIR") or os.path.join("outputs", "runs")
    return [first, os.path.join(cache, "ezpz", "runs")]


class RunFolder:
    """Writing never raises: a full disk must not stop a launch."""

    def __init__(self) -> None:
        self.warning = ""
        self.shown = self._create()
        self.path = os.path.abspath(self.shown)
        self._requests_seen = 0
        self._pulse = time.monotonic()

    def _create(self) -> str:
        stamp = time.strftime("%Y-%m-%d-%H%M%S")
        for root in run_roots():
            try:
                os.makedirs(root, exist_ok=True)
                for number in itertools.count(1):
                    path = os.path.join(root, stamp if number == 1 else f"{stamp}-{number}")
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(path, 0o700)
                        write_file(os.path.join(path, REQUESTS), "\n")
                        return path
            except OSError as error:
                self.warning = (
                    self.warning or f"cannot write a run folder in {root}: {error.strerror}"
                )
        import tempfile

        with contextlib.suppress(OSError):
            return tempfile.mkdtemp(prefix="ezpz-run-")
        return os.devnull

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def write(self, name: str, text: str) -> bool:
        try:
            write_file(self.file(name), text)
        except OSError:
            return False
        return True

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self.write(name, json.dumps({"format": FORMAT, **content}, indent=2) + "\n")

    def write_verdicts(self, verdicts: list[Verdict], final: bool) -> None:
        """The last attempt's verdict, with those before it."""
        records = [_as_record(verdict) for verdict in verdicts]
        self.write_json(VERDICT, {**records[-1], "final": final, "earlier": records[:-1]})

    def new_requests(self) -> list[str]:
        """The tokens that `ezpz stacks` has added since the last call."""
        with contextlib.suppress(OSError), open(self.file(REQUESTS)) as file:
            if time.monotonic() - self._pulse > PULSE:
                self._pulse = time.monotonic()
                os.utime(file.fileno())
            tokens = file.read().split()
            new, self._requests_seen = tokens[self._requests_seen :], len(tokens)
            return new
        return []


def _as_record(verdict: Verdict) -> dict[str, Any]:
    fields = {key: getattr(verdict, key) for key in ("kind", "status", "rank", "host", "certain")}
    return {**fields, "cause": redact(verdict.cause), "lines": list(map(redact, verdict.lines()))}


def write_file(path: str, text: str) -> None:
    """Readers see the old content or the new, never a part."""
    descriptor = os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with open(descriptor, "w", errors="backslashreplace") as file:
        file.write(text)
    os.replace(f"{path}.new", path)
