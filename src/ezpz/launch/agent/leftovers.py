"""The processes that an agent's ranks leave running: how long they get, and their end."""

import os
import signal
import time

from ezpz.common.processes import group_lives, lineage, send_signal
from ezpz.launch.agent.loop import DELIVERY_POLL, LONGEST_SLEEP, OVERSLEPT, Agent
from ezpz.launch.agent.rank import CHILDREN_POLL, CHILDRENS_GRACE, Rank
from ezpz.launch.guard import AGENT_ID, find_strays, kill_strays

# What ranks leave running is looked for ever more rarely, and spoken of after this long.
SLOWER, LEFTOVERS_NOTICE = 1.1, 3.0
# It gets the grace, or this many if it holds a rank's output: srun would wait for that for ever.
GRACES_WITH_OUTPUT = 6
HURRIED_GRACE = 0.5  # for strays, after a failure or a stop


def finish(agent: Agent, ranks: list[Rank]) -> None:
    """Call it once all `ranks` have ended."""
    succeeded = not any(rank.status for rank in ranks)
    if succeeded or agent.ranks:
        _wait(agent)
    _end(agent, CHILDRENS_GRACE if succeeded else HURRIED_GRACE)


def _wait(agent: Agent) -> None:
    """A rank's child may serve other ranks, or may still be writing the results."""
    waited, announced, pause = 0.0, False, DELIVERY_POLL
    while not agent.is_stopping and _has_leftovers(agent):
        has_output = any(rank.pipes for rank in agent.ranks.values())
        limit = agent.config.grace * (GRACES_WITH_OUTPUT if has_output else 1)
        is_last = agent.all_ended or agent.uplink.control.unreachable
        if is_last and waited >= limit:
            agent.warn(
                "ended processes that the ranks left running; "
                "if they had work to finish, wait for them, or raise --grace S"
            )
            return
        if waited >= LEFTOVERS_NOTICE and not announced:
            announced = True
            agent.warn(f"waiting up to {limit:g} s for processes that the ranks left running")
        began = time.monotonic()
        while not agent.is_stopping and (left := began + pause - time.monotonic()) > 0:
            agent.step(left)
        # Time does not count while a slow reader holds them up, or the node is stopped.
        if is_last and not agent.uplink.output.is_full:
            waited += min(time.monotonic() - began, pause + OVERSLEPT)
        pause = min(pause * SLOWER, LONGEST_SLEEP)


def _has_leftovers(agent: Agent) -> bool:
    ranks = agent.ranks.values()
    return any(rank.pipes or group_lives(rank.pid) for rank in ranks) or bool(_strays())


def _strays() -> list[int]:
    """Without the agent's own helpers, such as the meter's."""
    return [
        pid
        for pid in find_strays(os.environ[AGENT_ID])
        if all(process.parent != os.getpid() for process in lineage(pid))
    ]


def _end(agent: Agent, grace: float) -> None:
    for rank in agent.ranks.values():
        if rank.spares_children:
            rank.end_children(after=0)
    while agent.ranks:
        agent.step()
    if strays := _strays():
        for pid in strays:
            send_signal(pid, signal.SIGTERM)
        grace = min(HURRIED_GRACE if agent.is_stopping else grace, agent.config.grace)
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline and _strays():
            agent.step(CHILDREN_POLL)
    kill_strays(os.environ[AGENT_ID])
