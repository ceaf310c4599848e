"""The processes that an agent's ranks leave running: how long they get, and their end."""

import signal
import time
from collections.abc import Callable

from ezpz.agent.loop import DELIVERY_POLL, LONGEST_SLEEP, OVERSLEPT, Agent

# What ranks leave running is looked for ever more rarely, and spoken of after this long.
SLOWER, LEFTOVERS_NOTICE = 1.1, 3.0
# It gets the grace, or this many if it holds a rank's output: srun would wait for that for ever.
GRACES_WITH_OUTPUT = 6
# It gets this many while it writes too little for a save. It may be a monitor, which never ends.
GRACES_WHILE_WRITING = 12
# After a failure or a stop it gets the first, and after SIGTERM the second.
LINGER, AFTER_SIGTERM = 1.0, 2.0
# torch's helper looks for the last of its clients every 2 s.
HELPERS_TAKE = 5.0


def finish(agent: Agent) -> None:
    """Once no rank runs, wait for what the ranks have left, and then end it."""
    family, stopper = agent.family, agent.stopper
    # One look proves nothing: a helper that is just ending has no command line to be known by.
    if family.is_at_work() and _outlasts_its_time(agent):
        if not _is_cut_short(agent):
            agent.warn(
                "ended processes that the ranks left running; "
                "if they had work to finish, wait for them, or raise --grace S"
            )
        stopper.report_cut_save()
        family.signal(signal.SIGTERM)
        _wait(agent, family.is_at_work, lambda: min(AFTER_SIGTERM, agent.config.grace))
        family.signal(signal.SIGKILL)
    _wait(agent, lambda: bool(family.members()), lambda: HELPERS_TAKE, for_saves=False)
    agent.close_ranks()


def _outlasts_its_time(agent: Agent) -> bool:
    """Wait for what is at work, and tell whether some of it is left."""
    if not any(rank.status for rank in agent.ranks):
        _wait_for_other_ranks(agent)
    agent.stopper.prepare()
    is_left = agent.family.is_at_work
    return _wait(agent, is_left, lambda: LINGER if _is_cut_short(agent) else _grace(agent))


def _is_cut_short(agent: Agent) -> bool:
    return agent.stopper.is_stopping or any(rank.status for rank in agent.ranks)


def _grace(agent: Agent) -> float:
    if time.monotonic() < agent.stopper.writers.active_at + agent.config.grace:
        return agent.config.grace * GRACES_WHILE_WRITING
    has_output = any(rank.pipes for rank in agent.ranks)
    return agent.config.grace * (GRACES_WITH_OUTPUT if has_output else 1)


def _wait_for_other_ranks(agent: Agent) -> None:
    """Wait for the job's other ranks to end, since a rank's child may serve them."""

    def is_needed() -> bool:
        is_last = agent.all_ended or agent.uplink.control.unreachable
        return not is_last and not agent.stopper.is_stopping and agent.family.is_at_work()

    _wait(agent, is_needed, lambda: float("inf"), for_saves=False)


def _wait(
    agent: Agent, is_left: Callable[[], bool], limit: Callable[[], float], for_saves: bool = True
) -> bool:
    """Wait while `is_left`, for `limit` seconds or longer `for_saves`. Return if time ran out."""
    waited, announced, pause = 0.0, False, DELIVERY_POLL
    while is_left():
        if waited >= limit() and not (for_saves and agent.stopper.is_held):
            return True
        if for_saves and LEFTOVERS_NOTICE <= waited < limit() and not announced:
            announced = True
            agent.warn(f"waiting up to {limit():g} s for processes that the ranks left running")
        began = time.monotonic()
        while (left := began + pause - time.monotonic()) > 0:
            agent.step(left)
        # Time does not count while a slow reader holds them up, or the node is stopped.
        if not agent.uplink.output.is_full:
            waited += min(time.monotonic() - began, pause + OVERSLEPT)
        pause = min(pause * SLOWER, LONGEST_SLEEP)
    return False
