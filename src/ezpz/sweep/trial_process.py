"""One trial: a fork of the sweep that supervises an ordinary launch."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import ezpz.supervisor.metrics  # noqa: F401  (once, and not in each trial)
from ezpz.common import messages
from ezpz.common.secrets import redact
from ezpz.common.signals import ENDING, WARNINGS
from ezpz.diagnosis.verdict import Outcome, Verdict
from ezpz.errors import EzpzError
from ezpz.plan.plan import Plan
from ezpz.scheduler.jobs import End
from ezpz.store.records import as_json
from ezpz.store.run_folder import SOURCES, TRIAL_LOG
from ezpz.supervisor.announce import announce
from ezpz.supervisor.launcher_process import leave_terminal
from ezpz.supervisor.residents import Residents
from ezpz.supervisor.session import Session
from ezpz.supervisor.supervise import supervise

LONGEST_CAUSE = 300  # so that a result always fits in a pipe


class Result(NamedTuple):
    state: str  # done, failed, stopped, outdated or "not run"
    folder: str = ""
    cause: str = ""
    seconds: float | None = None
    broken_host: str = ""  # whose hardware failed it
    is_time_up: bool = False  # the job's


class TrialLaunch(NamedTuple):
    plan: Plan
    residents: Residents | None  # if it can run on them
    sources: dict[str, str]
    refusal: EzpzError | None = None  # why it cannot start; it still gets its run folder


class TrialProcess:
    """`pipe` becomes readable when the trial has ended."""

    def __init__(self, launch: TrialLaunch, lifeline: int, after_fork: Callable[[], None]) -> None:
        self.pipe, theirs = os.pipe()
        self._began = time.monotonic()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, (*ENDING, *WARNINGS))
        try:
            if not (pid := os.fork()):
                _run(launch, theirs, lifeline, after_fork)
        finally:
            os.close(theirs)
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self.pid = pid

    def finish(self) -> Result:
        said = os.read(self.pipe, 1 << 16)
        os.close(self.pipe)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        lost = Result("failed", cause=f"its supervisor ended with status {status}")
        result = Result(*json.loads(said)) if said else lost
        return result._replace(seconds=time.monotonic() - self._began)


def _run(launch: TrialLaunch, pipe: int, lifeline: int, after_fork: Callable[[], None]) -> NoReturn:
    try:
        after_fork()
        leave_terminal()  # Ctrl-C comes once, from the sweep: a second one would kill the ranks
        threading.Thread(target=_end_with_sweep, args=(lifeline,), daemon=True).start()
        result = _supervise(launch)
        result = result._replace(cause=redact(result.cause)[:LONGEST_CAUSE])
        os.write(pipe, json.dumps(result).encode())
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _end_with_sweep(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _supervise(launch: TrialLaunch) -> Result:
    _redirect(os.devnull, (0, 1, 2))
    session = Session(launch.plan, launch.residents)
    folder = session.folder.shown
    try:
        _redirect(session.folder.file(TRIAL_LOG), (1, 2))
    except OSError as error:
        cause = f"cannot write its output: {error.strerror}"
        launch = launch._replace(refusal=launch.refusal or EzpzError(cause))
    session.folder.write(SOURCES, as_json({"files": launch.sources}))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (*ENDING, *WARNINGS))
    try:
        if launch.refusal:
            _refuse(session, launch.plan, launch.refusal)
        verdict = supervise(session, launch.plan)
    except EzpzError as error:
        messages.error(error.cause, error.fix)
        return Result("failed", folder, error.cause)
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, (*ENDING, *WARNINGS))
    if verdict.kind is Outcome.SUCCESS:
        return Result("done", folder)
    is_stopped = verdict.kind is Outcome.STOPPED or not verdict.status
    broken_host = verdict.host if verdict.is_hardware else ""
    cause = verdict.cause + "; it had begun again from its first step" * bool(
        session.starts.began_again
    )
    state = "stopped" if is_stopped else "failed"
    return Result(state, folder, cause, None, broken_host, session.job_end == End.TIME)


def _refuse(session: Session, plan: Plan, error: EzpzError) -> NoReturn:
    """Record the failure, or lists and reports would show only the trials that went well."""
    with contextlib.closing(session):
        announce(session, plan, has_spares=False)
        session.record(Verdict(Outcome.LAUNCHER, error.status, redact(error.cause)), final=True)
    raise error


def _redirect(path: str, streams: tuple[int, ...]) -> None:
    sys.stderr.flush()
    opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    for stream in streams:
        os.dup2(opened, stream)
    os.close(opened)
