"""The time limits that the user sets, by flags and by variables."""

import os
from typing import NamedTuple

from ezpz.errors import EzpzError
from ezpz.plan.options import DEFAULT_GRACE, DEFAULT_SAVING_GRACE, Options, read_seconds

NODE_TIMEOUT, SETTLE, SAVE_TIMEOUT = 60.0, 2.0, 3600.0


class Limits(NamedTuple):
    """In seconds. Those that end a job are 0 unless the user asked for them."""

    grace: float = DEFAULT_GRACE  # from SIGTERM to SIGKILL, after a failure
    saving_grace: float = DEFAULT_SAVING_GRACE  # the same, when the launch is told to end
    settle: float = SETTLE  # from a failure to SIGTERM, for others to fail the same way
    save: float = SAVE_TIMEOUT  # for which a save holds our signals back
    idle: float = 0  # without output
    stall: float = 0  # in one collective
    node: float = 0  # without a heartbeat
    late_after: float = 60  # before late ranks, a long wait or a silent node are named
    silent_after: float = 600  # before the stacks of a job without output are shown


def read_limits(options: Options, in_job: bool = False) -> Limits:
    node = 0.0
    if os.environ.get("EZPZ_NODE_TIMEOUT") or options.auto_retry:
        node = max(seconds_setting("EZPZ_NODE_TIMEOUT", NODE_TIMEOUT), 0.001)
    elif options.timeout:
        node = max(options.timeout, NODE_TIMEOUT)
    limits = Limits(idle=options.timeout, stall=options.stall_timeout, node=node)
    if options.grace is not None:
        limits = limits._replace(grace=options.grace, saving_grace=options.grace)
    # In a job the scheduler keeps the time, unless the user has set a limit on saves.
    is_open = in_job and not os.environ.get("EZPZ_SAVE_TIMEOUT")
    return limits._replace(
        save=float("inf") if is_open else seconds_setting("EZPZ_SAVE_TIMEOUT", limits.save),
        late_after=seconds_setting("EZPZ_LATE_AFTER", limits.late_after),
        silent_after=seconds_setting("EZPZ_SILENT_AFTER", limits.silent_after),
    )


def seconds_setting(name: str, default: float) -> float:
    try:
        return read_seconds(os.environ.get(name) or str(default))
    except ValueError as wanted:
        raise EzpzError(f"{name} is not {wanted}", f"unset it to use {default:g}") from None
