"""`ezpz logs`: a run's output so far, or until it ends."""

import os
import time
from pathlib import Path

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.store.launch import changed_at
from ezpz.store.run_folder import VERDICT
from ezpz.store.state import State, together
from ezpz.store.target import Target, find_target
from ezpz.submit.follow import LOG_DELAY, Log

TICK, SHARE_OF_A_CORE = 0.5, 0.1


def show_logs(name: str, follows: bool) -> None:
    target, logs, shown = find_target(name), dict[Path, Log](), None
    state, ends_at, began = None, 0.0, time.process_time()
    while True:
        # Asked before the logs are read, so that their last lines are not missed.
        if follows and _goes_on(target):
            ends_at = time.monotonic() + LOG_DELAY
        files = target.logs()
        if not files and not target.open_jobs() and (not ends_at or not target.submitted):
            raise _no_log(target)
        for file in files:
            log = logs.setdefault(file, Log(str(file), start=_start(target, file)))
            if _size(file) > log.position:
                if file != shown and (shown or files[1:]):
                    messages.say(f"==> {os.path.relpath(file)} <==")
                shown = file
                log.show_more()
        if time.monotonic() > ends_at:
            break
        if (now := _state(target)) != state and now.name == "queued":
            messages.info(f"{target} {(state := now).with_verb}")
        time.sleep(max(TICK, (time.process_time() - began) / SHARE_OF_A_CORE))
        began = time.process_time()
        target = find_target(target.chosen.name, target.chosen.since)
    if ends_at or not shown:
        messages.say(
            f"{target} {_state(target).with_verb}" + ("" if shown else "; it has no output")
        )
    if shown and not target.submitted:
        ended = max(changed_at(each.folder / VERDICT) or time.time() for each in target.launches)
        if changed_at(shown) > ended + 2 * LOG_DELAY and not target.running():
            messages.warn(f"{shown} was written after this run had ended, perhaps by another")


def _goes_on(target: Target) -> bool:
    return bool(target.running() or (not target.is_trial() and target.open_jobs()))


def _state(target: Target) -> State:
    return together(run.state() for run in target.chosen.runs)


def _start(target: Target, file: Path) -> int:
    """Return how much of the log is an earlier job's, of the same number."""
    start = (target.submitted.record.log_starts or {}).get(file.name, 0) if target.submitted else 0
    return start if start <= _size(file) else 0


def _size(file: Path) -> int:
    try:
        with open(file, "rb") as opened:  # NFS would answer a plain stat from its cache
            return opened.seek(0, os.SEEK_END)
    except OSError as error:
        raise EzpzError(f"cannot read {file}: {error.strerror}", "check its permissions") from None


def _no_log(target: Target) -> EzpzError:
    see = f"ezpz report {target.chosen.name}".strip()
    if target.submitted or any(each.info.logs for each in target.launches):
        cause = f"{target} has no log: it never began, or the file is gone"
        return EzpzError(f"{cause}. It {_state(target).with_verb}", f"{see} shows what is known")
    return EzpzError(
        f"{target} has no log: its output went to a terminal or a pipe",
        f"next time, launch with --log-ranks or `>FILE`; {see} shows how it ended",
    )
