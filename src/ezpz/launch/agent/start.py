"""An agent's first steps: find its ranks, start them, and hand them to the watch."""

import os
import signal
import sys
from typing import NoReturn

from ezpz.errors import EzpzError
from ezpz.launch.agent import placement
from ezpz.launch.agent.channel import Channel
from ezpz.launch.agent.rank import Rank, execute, fork_rank
from ezpz.launch.agent.watch import SIGNALS, Watch
from ezpz.launch.protocol import HELD_LAUNCHERS, SET_PREFIX, Orders
from ezpz.launch.python_command import read_python_command
from ezpz.launch.signals import WARNINGS
from ezpz.launch.sweep import AGENT_ID, ENTRY, Guard

DOORBELLS = (*WARNINGS, signal.SIGWINCH)


def main(role: str, pieces: list[str]) -> None:
    """`role` is agent, or preload once the agent has restarted in the ranks' own interpreter.

    Only a forked rank returns from here, when its program has run.
    """
    # A doorbell that rings before the watch begins is kept for it.
    signal.pthread_sigmask(signal.SIG_BLOCK, DOORBELLS)
    orders = Orders.decode(pieces)
    channel = Channel(orders.launcher)
    seats: list[placement.Seat] = []
    try:
        if role == "agent":
            _adopt_environment(orders)
        seats = placement.find_seats(orders)
        if role == "agent":
            _greet(channel, seats)
            if orders.preload:
                _restart_for_preload(orders, channel, pieces, seats[0])
        held = _hold_port(orders, seats[0])
    except EzpzError as error:
        _refuse(channel, seats, error)

    become_rank = None
    if role == "preload":
        from ezpz.launch.agent import preload, pulse

        become_rank = preload.prepare(orders, channel, seats[0].identity.rank)
        pulse.stop()

    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    first_err = os.pipe()  # an MPI program has an agent for each rank
    guard = Guard(os.environ[AGENT_ID], control_file=orders.control_file, words=first_err[0])
    held.append(guard.pipe)
    ranks: list[Rank] = []
    for seat in seats:
        rank = fork_rank(seat, orders, os.pipe() if ranks else first_err, agents_own=held)
        if rank is None:
            return become_rank() if become_rank else execute(orders.command)
        guard.watch(rank.pid)
        ranks.append(rank)
        held += rank.descriptors()
    keeps_node = orders.launcher in HELD_LAUNCHERS and seats[0].identity.local_rank == 0
    status = Watch(orders, channel, ranks, keeps_node).run()
    if not channel.broken:  # else the guard signs the roll
        guard.release()
    # Slurm records a step's status. The other launchers would answer one by killing every rank.
    os._exit(status if orders.launcher == "srun" else 0)


def _hold_port(orders: Orders, seat: placement.Seat) -> list[int]:
    if seat.identity.rank:
        return []
    from ezpz.launch.agent import rendezvous

    holder = rendezvous.prepare(orders)
    return [holder.detach()] if holder and holder.fileno() >= 0 else []


def _refuse(channel: Channel, seats: list[placement.Seat], error: EzpzError) -> NoReturn:
    ranks = [seat.identity.rank for seat in seats]
    failure = {"kind": getattr(error, "kind", "error"), "cause": error.cause, "hint": error.fix}
    channel.event(min(ranks, default=0), "failed", status=1, **failure)
    for rank in ranks:
        channel.event(rank, "ended", status=1, stopped=True)
    os._exit(0)


def _adopt_environment(orders: Orders) -> None:
    os.environ.update(orders.env)
    os.environ[AGENT_ID] = os.urandom(8).hex()
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    if "HOSTNAME" in os.environ:
        os.environ["HOSTNAME"] = os.uname().nodename
    if not os.path.isdir(os.environ.get("TMPDIR", "/")):
        del os.environ["TMPDIR"]  # the launch host's own
    for name in [name for name in os.environ if name.startswith(SET_PREFIX)]:
        os.environ[name.removeprefix(SET_PREFIX)] = os.environ.pop(name)


def _greet(channel: Channel, seats: list[placement.Seat]) -> None:
    step = f"{os.environ.get('SLURM_JOB_ID')}.{os.environ.get('SLURM_STEP_ID')}"
    host = os.environ.get("SLURMD_NODENAME") if channel.launcher == "srun" else None
    host = host or os.uname().nodename
    channel.event(seats[0].identity.rank, "started", host=host, ranks=len(seats), step=step)


def _restart_for_preload(
    orders: Orders, channel: Channel, pieces: list[str], seat: placement.Seat
) -> None:
    """Libraries read their thread count and search path once, so those must be set first."""
    from ezpz.launch.agent import pulse

    pulse.start(channel, seat.identity.rank, orders.heartbeat)
    command = read_python_command(orders.command)
    assert command
    os.environ["OMP_NUM_THREADS"] = seat.env["OMP_NUM_THREADS"]
    flags = command.interpreter[1:]
    os.execv(sys.executable, [sys.executable, *flags, ENTRY, "preload", *pieces])
