"""Is a launch alive, and in what state? Every command that shows a run asks here."""

import os
import time
from typing import Any, Literal, NamedTuple

from ezpz.common.processes import read_process, send_signal
from ezpz.launch import run_folder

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
    if _is_alive(about, last_seen):
        return State("running")
    if verdict.get("kind") == "stopped":  # it was killed while its ranks were saving
        return _ended(verdict)
    seen = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(last_seen))
    return State("lost", f"its supervisor was killed (last seen {seen})")


def _ended(verdict: dict[str, Any]) -> State:
    kind, cause = verdict["kind"], verdict["cause"]
    if kind == "success":
        return State("done")
    if kind == "stopped":
        return State("stopped", FOR_TIME if cause.startswith(FOR_TIME) else cause)
    where = "" if verdict["rank"] is None else f"rank {verdict['rank']} on {verdict['host']}: "
    return State("failed", where + cause)


def _is_alive(about: dict[str, Any], last_seen: float) -> bool:
    supervisor = about["supervisor"]
    if supervisor["host"] == os.uname().nodename and not is_live_process(supervisor["pid"]):
        return False
    return was_seen_lately(last_seen)


def was_seen_lately(last_seen: float) -> bool:
    return time.time() - last_seen < MISSED_TOUCHES * run_folder.TOUCH_INTERVAL


def is_live_process(pid: int) -> bool:
    """One that was killed stays a zombie until its parent waits for it."""
    process = read_process(pid)
    return send_signal(pid, 0) and not (process and process.state == "Z")
