"""Heartbeats for an agent that is busy importing.

They come from a process, since loading a library from a slow disk holds the GIL. It outlives the
agent's change of interpreter, and ends when its pipe closes: by `stop`, or with the agent.
"""

import contextlib
import os
import select
import signal

from ezpz.launch.agent.channel import Channel
from ezpz.launch.sweep import send

VARIABLE = "EZPZ_AGENT_PULSE"


def start(channel: Channel, rank: int, interval: float) -> None:
    read, write = os.pipe()
    if pid := os.fork():
        os.close(read)
        os.set_inheritable(write, True)
        os.environ[VARIABLE] = f"{pid} {write}"
        return
    try:
        os.close(write)
        while not channel.broken and not select.select([read], [], [], interval)[0]:
            channel.event(rank, "importing")
    finally:
        os._exit(0)


def stop() -> None:
    pid, pipe = map(int, os.environ.pop(VARIABLE).split())
    os.close(pipe)
    send(pid, signal.SIGKILL)  # a program that an import started may hold the pipe too
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
