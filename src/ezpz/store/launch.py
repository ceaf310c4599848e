"""Reading a run folder, and asking its launch for its stacks."""

import contextlib
import functools
import os
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from ezpz.common.files import refuse_if_denied, write_atomically
from ezpz.common.processes import read_process, send_signal
from ezpz.diagnosis import stored
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.diagnosis.slow import record as usage_record
from ezpz.diagnosis.verdict import Outcome
from ezpz.errors import EzpzError
from ezpz.scheduler.interface import JobId
from ezpz.scheduler.jobs import TERMINATED, without_server
from ezpz.scheduler.named import scheduler_named
from ezpz.store import records, run_folder
from ezpz.store.job_ends import JobEnds
from ezpz.store.readings import Readings, attempts_in, read_summary
from ezpz.store.run_folder import RunInfo, SavedVerdict

STACKS_TIMEOUT = 30.0
LARGEST_RECORD_MB = 1000  # of the files that grow with the number of ranks
# A supervisor on another host counts as gone after six missed touches of its file.
SILENCE = 6 * run_folder.TOUCH_INTERVAL


class Launch:
    def __init__(self, folder: Path) -> None:
        if not (info := records.load(folder / run_folder.RUN, _run_info)):
            raise EzpzError(
                f"{folder} is not a run folder: it has no {run_folder.RUN}",
                "name a folder under outputs/runs, or none for the latest",
            )
        self.folder, self.info, self.started = folder, info, _started(info)
        self.verdict = verdict = records.load(folder / run_folder.VERDICT, _verdict)
        self.is_final = bool(verdict and verdict.final)
        self.job = without_server(info.job)  # as people see it
        if info.scheduler == "slurm" and info.array_job:
            self.job = f"{info.array_job}_{info.array_task}"
        self.job_ends: JobEnds | None = None  # if only the scheduler can say how it ended
        is_stopped = verdict and verdict.kind is Outcome.STOPPED and not verdict.job_end
        if info.job and (not self.is_final or (is_stopped and self.status == TERMINATED)):
            scheduler = scheduler_named(info.scheduler, owner=folder.stat().st_uid)
            job = JobId(scheduler, self.job if info.scheduler == "slurm" else info.job)
            self.job_ends = JobEnds(folder / run_folder.JOB_END, [job])

    @property
    def status(self) -> int | None:
        return self.verdict.status if self.verdict else None

    @property
    def submission(self) -> str:
        """The name of the submission that its job came from; empty if it names none."""
        return os.path.basename(self.info.submission or self.info.until_done)

    @property
    def is_on_this_host(self) -> bool:
        return self.info.supervisor.host == os.uname().nodename

    def is_running(self) -> bool:
        """Tell this without the scheduler, so for another host it may be a minute late."""
        is_gone = self.is_on_this_host and not is_live_process(self.info.supervisor.pid)
        return not (self.is_final or is_gone) and was_seen_lately(self.last_seen())

    def last_seen(self) -> float:
        return changed_at(self.folder / run_folder.REQUESTS)

    def seconds(self) -> float:
        """Return how long it has run: until now, until its end, or until it was last seen."""
        if self.is_running():
            return max(time.time() - self.started, 0)
        if self.is_final and self.verdict and self.verdict.seconds is not None:
            return self.verdict.seconds
        until = changed_at(self.folder / run_folder.VERDICT) if self.is_final else self.last_seen()
        return max(until - changed_at(self.folder / run_folder.RUN), 0)

    def job_in_words(self) -> str:
        info = self.info
        if self.job != without_server(info.job):
            return f"{info.scheduler} job {self.job} (also known as {info.job})"
        task = f", array task {info.array_task}" if info.array_task else ""
        return info.job and f"{info.scheduler} job {info.job}{task}"

    def usage(self) -> usage_record.UsageRecord | None:
        """Read its usage. It has none if its probe was off, or it has just begun."""
        path = self.folder / run_folder.USAGE
        return records.load(path, usage_record.from_json, LARGEST_RECORD_MB)

    @functools.cached_property
    def readings(self) -> dict[int, Readings]:
        """What was read of each attempt's output and tables. A damaged record is left out."""
        found = {}
        with contextlib.suppress(OSError):
            for attempt in attempts_in(self.folder):
                with contextlib.suppress(EzpzError):
                    found[attempt] = read_summary(self.folder, attempt)
        return {attempt: each for attempt, each in found.items() if each}

    def evidence(self, attempt: int) -> tuple[Evidence, Ending] | None:
        path = self.folder / run_folder.evidence_name(attempt)
        return records.load(path, stored.from_json, LARGEST_RECORD_MB)

    def request_stacks(self) -> str:
        folder, fix = self.folder, f"ezpz report {self.folder}"
        if not self.is_running():
            raise EzpzError(f"{folder} is not running", fix)
        token = os.urandom(8).hex()
        refuse_if_denied(folder / run_folder.REQUESTS)
        with open(folder / run_folder.REQUESTS, "a") as requests:
            print(token, file=requests)
        deadline = time.monotonic() + STACKS_TIMEOUT
        while time.monotonic() < deadline and not Launch(folder).is_final:
            time.sleep(0.2)
            if run_folder.STACKS in os.listdir(folder):  # a listing gets past NFS's cache
                tokens, _, answer = (folder / run_folder.STACKS).read_text().partition("\n")
                if token in tokens.split():
                    return answer.rstrip()
        raise EzpzError(f"the supervisor of {folder} did not answer", fix)


def revoke(folder: str, cause: str) -> None:
    """Turn a recorded success into a failure."""
    path = Path(folder, run_folder.VERDICT)
    with contextlib.suppress(OSError, EzpzError):
        if success := records.load(path, _verdict):
            failure = success._replace(kind=Outcome.LAUNCHER, status=1, cause=cause)
            write_atomically(path, records.as_json(failure._replace(lines=[f"ezpz: {cause}"])))


def changed_at(path: Path) -> float:
    """Return when a file was last written; 0 if it is not there."""
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0


def was_seen_lately(last_seen: float) -> bool:
    return time.time() - last_seen < SILENCE


def is_live_process(pid: int) -> bool:
    """Tell whether it runs. One that was killed stays a zombie until its parent waits for it."""
    process = read_process(pid)
    return send_signal(pid, 0) and not (process and process.state == "Z")


def _started(info: RunInfo) -> float:
    return datetime.strptime(info.started, run_folder.STARTED).timestamp()


def _run_info(content: dict[str, Any]) -> RunInfo:
    info: RunInfo = records.typed(RunInfo, content)
    _started(info)
    return info


def _verdict(content: dict[str, Any]) -> SavedVerdict:
    verdict: SavedVerdict = records.typed(SavedVerdict, content)
    if verdict.hides_a_crash is None:  # release 0.1.0 had only words for it
        return verdict._replace(hides_a_crash="but Python failed inside" in verdict.cause)
    return verdict
