"""Finding and reading run folders, and asking a running launch for its stacks."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ezpz.common import messages
from ezpz.common.files import read_whole, refuse_if_denied
from ezpz.errors import EzpzError
from ezpz.store import run_folder
from ezpz.store.jobs import is_named, job_id
from ezpz.store.state import State, launch_state, may_be_alive

STACKS_TIMEOUT = 30.0
STARTED = "%Y-%m-%dT%H:%M:%S%z"
MOST_RUNS = 200  # how far back to look for others that still run
LARGEST_RECORD_MB = 1000  # of the files that grow with the number of ranks


class Run(NamedTuple):
    folder: Path
    about: dict[str, Any]
    verdict: dict[str, Any]  # empty before there is one

    def state(self) -> State:
        state = launch_state(self.about, self.verdict, self.last_seen())
        if state.name == "lost":  # unless it has ended since its folder was read
            with contextlib.suppress(EzpzError):
                if (verdict := open_run(self.folder).verdict).get("final"):
                    return launch_state(self.about, verdict, self.last_seen())
        return state

    def is_running(self) -> bool:
        """Unlike `state`, this does not ask the scheduler."""
        return not self.verdict.get("final") and may_be_alive(self.about, self.last_seen())

    def started(self) -> float:
        return datetime.strptime(self.about["started"], STARTED).timestamp()

    def seconds(self) -> float:
        """How long it has run: until now, until its end, or until it was last seen."""
        if self.state().name == "running":
            return max(time.time() - self.started(), 0)
        if not self.verdict.get("final"):
            until = self.last_seen()
        elif "seconds" in self.verdict:
            return float(self.verdict["seconds"])
        else:
            until = os.path.getmtime(self.folder / run_folder.VERDICT)
        return max(until - os.path.getmtime(self.folder / run_folder.RUN), 0)

    def job(self) -> str:
        job, task = self.about["job"], self.about.get("array_task")
        if not job:
            return ""
        if job_id(self.about) != job.partition(".")[0]:
            return f"{self.about['scheduler']} job {job_id(self.about)} (also known as {job})"
        return f"{self.about['scheduler']} job {job}" + (f", array task {task}" if task else "")

    def last_seen(self) -> float:
        requests = self.folder / run_folder.REQUESTS
        return requests.stat().st_mtime if requests.exists() else 0


def open_run(folder: Path) -> Run:
    refuse_if_denied(folder / run_folder.RUN)
    if not os.path.isfile(folder / run_folder.RUN):
        raise EzpzError(
            f"{folder} is not a run folder that you can read: it has no {run_folder.RUN}",
            "name a folder under outputs/runs, or none for the latest",
        )
    about = _read(folder / run_folder.RUN, _check_about)
    verdict = folder / run_folder.VERDICT
    return Run(folder, about, _read(verdict, _check_verdict) if verdict.exists() else {})


def _check_about(about: dict[str, Any]) -> None:
    sweep = {"file": "", "trial": "", "variables": {}, "to_run": 0} | about.get("sweep", {})
    _check(about, command=str, directory=str, scheduler=str, job=str, ranks=int, hosts=list)
    _check({"until_done": "", "array_job": ""} | about, until_done=str, array_job=str)
    _check(about["supervisor"], host=str, pid=int)
    _check(sweep, file=str, trial=str, variables=dict, to_run=int)
    datetime.strptime(about["started"], STARTED)


def _check_verdict(verdict: dict[str, Any]) -> None:
    _check(
        verdict, kind=str, cause=str, status=int, rank=object, host=str, lines=list, earlier=list
    )
    float(verdict.get("seconds", 0))


def _check(content: dict[str, Any], **kinds: type) -> None:
    for name, kind in kinds.items():
        if not isinstance(content[name], kind):
            raise TypeError(name)


def _read(
    path: Path, check: Callable[[dict[str, Any]], object], most_mb: int = 64
) -> dict[str, Any]:
    refuse_if_denied(path)
    try:
        content: dict[str, Any] = json.loads(read_whole(path, most_mb))
        if content["format"] > run_folder.FORMAT:
            raise EzpzError(f"{path} is from a newer ezpz", "upgrade ezpz to read it")
        check(content)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise EzpzError(f"{path} is damaged: {error!r:.200}", "see the job's own output") from None
    return content


def _run_files(roots: list[str]) -> list[Path]:
    """Each run's main file, latest first, even in a folder that the user may not read."""
    times = {}
    for folder in (folder for root in roots for folder in Path(root).glob("*")):
        with contextlib.suppress(OSError):
            try:
                times[folder / run_folder.RUN] = (folder / run_folder.RUN).stat().st_mtime
            except PermissionError:
                times[folder / run_folder.RUN] = folder.stat().st_mtime
    return sorted(times, key=times.__getitem__, reverse=True)


def find_runs(name: str) -> list[Run]:
    """The run in that folder; or those launched from here, of that job if any, latest first."""
    if name and (os.sep in name or os.path.isdir(name)):
        return [open_run(Path(name))]
    own, *fallbacks = run_folder.run_roots()
    refuse_if_denied(own)
    files = _run_files([own, *fallbacks])
    found: list[Run] = []
    for path in files:
        try:
            run = open_run(path.parent)
        except EzpzError as error:
            if name == path.parent.name:
                raise
            if not found and path.parent.parent == Path(own):  # it may be the one that is meant
                messages.warn(f"skipping a run: {error.cause}")
            continue
        is_ours = path.parent.parent == Path(own) or run.about["directory"] == os.getcwd()
        is_meant = name in ("", run.about["job"], path.parent.name)
        if is_ours and (is_meant or is_named(name, job_id(run.about))):
            found.append(run)
        if len(found) == MOST_RUNS:
            break
    if not found:
        for path in files:
            if path.parent.parent == Path(own):
                refuse_if_denied(path)
        raise EzpzError(
            f"there is no launch{name and f' of job {name}'} in {own}",
            "go to the folder that it was launched from, or name its run folder",
        )
    return found


def read_evidence(run: Run, attempt: int) -> dict[str, Any]:
    """Empty if that attempt left none."""
    path = run.folder / run_folder.evidence_name(attempt)
    return (
        _read(path, lambda content: content["events"], LARGEST_RECORD_MB) if path.exists() else {}
    )


def request_stacks(run: Run) -> str:
    if not run.is_running():
        raise EzpzError(f"{run.folder} is not running", f"ezpz report {run.folder}")
    token = os.urandom(8).hex()
    with open(run.folder / run_folder.REQUESTS, "a") as requests:
        print(token, file=requests)
    deadline = time.monotonic() + STACKS_TIMEOUT
    while time.monotonic() < deadline and not open_run(run.folder).verdict.get("final"):
        time.sleep(0.2)
        if run_folder.STACKS in os.listdir(run.folder):  # a listing gets past NFS's cache
            tokens, _, answer = (run.folder / run_folder.STACKS).read_text().partition("\n")
            if token in tokens.split():
                return answer.rstrip()
    raise EzpzError(f"the supervisor of {run.folder} did not answer", f"ezpz report {run.folder}")
