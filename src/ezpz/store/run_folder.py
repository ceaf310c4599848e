"""A run folder's files and their records. docs/failures.md describes them."""

import os
import zlib
from collections.abc import Mapping
from typing import List, NamedTuple  # noqa: UP035

from ezpz.common.files import OUTPUTS, cache_folder
from ezpz.common.secrets import public
from ezpz.diagnosis.verdict import Outcome

RUN, VERDICT, HOSTS, REQUESTS, STACKS = "run.json", "verdict.json", "hosts", "requests", "stacks"
RUNS = os.path.join(OUTPUTS, "runs")
CODE = "code.json"
SOURCES = "sources.json"  # of a trial
TRIAL_LOG = "output.log"
CANCELLED = "cancelled"  # `ezpz cancel` writes the cause there
USAGE = "usage.json"
JOB_END = "job-end.json"
STARTED = "%Y-%m-%dT%H:%M:%S%z"
# The supervisor touches REQUESTS this often, so that another host can tell that it is alive.
TOUCH_INTERVAL = 10.0
# Every job of `ezpz submit` has the path of its submission's files here, less their suffix.
SUBMISSION = "EZPZ_SUBMISSION"
DIGEST = " ***#"  # goes between a variable's redacted value and its digest


class SweepLine(NamedTuple):
    """Which trial of which sweep a launch is."""

    file: str
    trial: str  # its id
    variables: dict[str, str]
    line: int = 0
    start: str = ""  # tells one `ezpz sweep` of the file from the next
    to_run: int = 0


class HostProcess(NamedTuple):
    host: str
    pid: int


class RunInfo(NamedTuple):
    """run.json."""

    command: str
    directory: str
    started: str
    machine: str
    scheduler: str
    job: str
    launcher: str
    launcher_line: str
    ranks: int
    hosts: list[str]
    versions: dict[str, str]
    supervisor: HostProcess
    ranks_per_host: str = ""
    array_job: str = ""
    array_task: str = ""
    submission: str = ""
    until_done: str = ""  # the submission again, if that has several jobs
    sweep: SweepLine | None = None
    variables: dict[str, str] | None = None  # of -x, as `public_variables` gives them
    logs: list[str] | None = None  # the files that its output went to
    is_batch: bool = False  # a job's script started it, and not a user at a terminal


class SavedVerdict(NamedTuple):
    """verdict.json, and each of its `earlier` attempts."""

    kind: Outcome
    status: int
    rank: int | None
    host: str
    cause: str
    lines: list[str]
    certain: bool = True
    hides_a_crash: bool | None = None  # None where release 0.1.0 wrote it
    job_end: str | None = None  # the value of an `End`, if the scheduler stopped it
    final: bool | None = None
    seconds: float | None = None
    earlier: List["SavedVerdict"] | None = None  # noqa: UP006 (3.10 resolves no name in a `list`)


def public_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Hide the secrets. Each gets 16 bits of a digest, which only tell it from another."""
    shown = {name: public(text, f"_{name.upper()}") for name, text in variables.items()}
    for name, text in variables.items():
        if shown[name] != text:
            shown[name] += f"{DIGEST}{zlib.crc32(os.fsencode(text)) & 0xFFFF:04x}"
    return shown


def evidence_name(attempt: int) -> str:
    return f"evidence-{attempt}.json"


def run_roots() -> list[str]:
    """Return the folders that run folders go into, in order of preference."""
    first = os.environ.get("EZPZ_RUNS_DIR") or RUNS
    return [first, os.path.join(cache_folder(), "runs")]
