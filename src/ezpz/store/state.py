"""Is a run alive, and in what state? Every command that shows a run asks here."""

import os
import time
from typing import Any, Literal, NamedTuple

from ezpz.common.processes import command_of, read_process, send_signal
from ezpz.common.secrets import show_command
from ezpz.scheduler import queue
from ezpz.scheduler.job_end import End, end_in_log
from ezpz.store import run_folder
from ezpz.store.jobs import Submitted, status_in, tail_of, without_server
from ezpz.store.submission import Progress

# A supervisor on another host counts as gone after this many missed touches of its file.
MISSED_TOUCHES = 6
FOR_TIME = "stopped for time"

StateName = Literal["queued", "running", "done", "failed", "stopped", "lost"]


class State(NamedTuple):
    name: StateName  # `lost` is an end that nobody recorded
    cause: str = ""


def launch_state(about: dict[str, Any], verdict: dict[str, Any], last_seen: float) -> State:
    """From a run folder's run.json, its verdict.json (or nothing) and its last sign of life."""
    if verdict.get("final"):
        return _ended(verdict)
    if may_be_alive(about, last_seen) and (
        _is_here(about) or not queue.has_ended(about, last_seen)
    ):
        return State("running")
    if verdict.get("kind") == "stopped":  # it was killed while its ranks were saving
        return _ended(verdict)
    seen = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(last_seen))
    return State("lost", f"its supervisor was killed (last seen {seen})")


def final_state(progress: Progress, last_launch: State | None) -> State:
    """Of an `--until-done` run that has ended. A failed launch knows the cause best."""
    if progress.outcome == "done":
        return State("done")
    if progress.outcome == "stopped":
        return State("stopped", progress.cause)
    return (
        last_launch
        if last_launch and last_launch.name == "failed"
        else State("failed", progress.cause)
    )


def job_state(submitted: Submitted, job: str) -> State:
    """Of a job that the scheduler neither runs nor holds, and whose end no launch has recorded."""
    name, log = submitted.submission.scheduler, submitted.logs.get(without_server(job))
    tail, see = (tail_of(log), f"; see {log}") if log else ("", "")
    # The status of one job does not say whether an --until-done run has finished.
    is_whole = not submitted.submission.max_jobs
    status = status_in(tail) if is_whole else None
    if status is None:
        end = end_in_log(tail) or queue.end(name, job)
    else:  # the script may outlive its command by a moment
        end = end_in_log(tail) if status > 128 else None
    if end:
        return State("failed" if end is End.NODE else "stopped", f"its job {end.value}{see}")
    if status:
        return State("failed", f"its job ended with status {status}{see}")
    listed = queue.state(name, job) if status is None else ""
    if status == 0 or (listed == "COMPLETED" and is_whole):
        return State("done")
    if listed in ("FAILED", "OUT_OF_MEMORY"):
        return State("failed", f"its job ended as {listed}{see}")
    if not queue.is_reachable(name):
        return State("lost", "nothing has recorded its end, and the scheduler does not answer here")
    if log or not is_whole:
        return State("lost", f"its job has ended, and nothing recorded how{see}")
    return State("lost", "its job left the queue without any output, as after a cancellation")


def history_state(info: dict[str, Any], last_written: float) -> State:
    """Of a program that ran without `ezpz launch`, from its History's run_info.json."""
    if "seconds" in info:  # `finalize` adds it
        return State("done")
    if "pid" in info and info.get("host") == os.uname().nodename:
        # Process ids come round again.
        is_same = os.path.basename(show_command(command_of(info["pid"])[-1:])) in info.get(
            "command", ""
        )
        is_alive = is_live_process(info["pid"]) and (is_same or was_seen_lately(last_written))
    else:
        is_alive = was_seen_lately(last_written)
    return (
        State("running") if is_alive else State("lost", "no launch or finalize() recorded its end")
    )


def _ended(verdict: dict[str, Any]) -> State:
    kind, cause = verdict["kind"], verdict["cause"]
    if kind == "success":
        return State("done")
    if kind == "stopped":
        return State("stopped", FOR_TIME if cause.startswith(FOR_TIME) else cause)
    where = "" if verdict["rank"] is None else f"rank {verdict['rank']} on {verdict['host']}: "
    return State("failed", where + cause)


def may_be_alive(about: dict[str, Any], last_seen: float) -> bool:
    """Without asking the scheduler, so for another host it may be a minute late."""
    is_gone = _is_here(about) and not is_live_process(about["supervisor"]["pid"])
    return not is_gone and was_seen_lately(last_seen)


def _is_here(about: dict[str, Any]) -> bool:
    return bool(about["supervisor"]["host"] == os.uname().nodename)


def was_seen_lately(last_seen: float) -> bool:
    return time.time() - last_seen < MISSED_TOUCHES * run_folder.TOUCH_INTERVAL


def is_live_process(pid: int) -> bool:
    """One that was killed stays a zombie until its parent waits for it."""
    process = read_process(pid)
    return send_signal(pid, 0) and not (process and process.state == "Z")
