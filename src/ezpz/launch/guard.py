"""Ending what a launch leaves behind, even when its owner is killed without warning.

The supervisor and each agent keep a guard: a shell that waits on a pipe. If the pipe closes before
the owner has released it, the guard ends the owner's process groups.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterable

from ezpz.common.processes import own_processes, send_signal

ENTRY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "agent", "entry.py")
AGENT_ID = "EZPZ_AGENT_ID"  # in the environment of all that an agent's ranks start
STDERR_DESCRIPTOR = 9  # in an agent's guard: its first rank's stderr
# A shell costs a megabyte, and starts Python only when it is needed. It leaves its parent at
# once, because Slurm can kill by walking the process tree. It signals the groups itself, as
# Python may be slow to start, or gone.
_SCRIPT = """trap '' HUP INT TERM USR1 USR2
exec 3<&0
signal=$1; shift
(
  read -r groups; read -r released && exit
  for group in $groups; do kill -s "$signal" -- "-$group"; done
  exec "$@" $groups
) <&3 &
"""


def isolated_entry(python: str = sys.executable, entry: str = ENTRY) -> list[str]:
    """Starts our own programs without site-packages or the user's PYTHON* variables."""
    return [python, "-I", "-S", entry]


class Guard:
    def __init__(
        self, first_signal: str, role: list[str], env: dict[str, str], stderr: int | None = None
    ) -> None:
        """After `first_signal`, it runs `entry.py ROLE... GROUPS...` with `env`."""
        argv = ["sh", "-c", _SCRIPT, "ezpz-guard", first_signal, *isolated_entry(), *role]
        env = env | {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        read, self.pipe = os.pipe()
        if not (shell := os.fork()):
            try:
                os.setsid()  # PBS kills by session
                nothing = os.open(os.devnull, os.O_RDWR)
                for source, target in ((read, 0), (nothing, 1), (nothing, 2)):
                    os.dup2(source, target)
                os.dup2(os.dup(stderr or nothing), STDERR_DESCRIPTOR)
                os.set_inheritable(STDERR_DESCRIPTOR, True)
                os.execve("/bin/sh", argv, env)
            finally:
                os._exit(1)
        os.close(read)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(shell, 0)

    def watch(self, group: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self.pipe, b"%d " % group)

    def release(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self.pipe, b"\n\n")
        os.close(self.pipe)


def kill_groups_after(groups: Iterable[int], grace: float) -> None:
    alive, deadline = list(groups), time.monotonic() + grace
    while alive and time.monotonic() < deadline:
        time.sleep(0.1)
        alive = [group for group in alive if send_signal(-group, 0)]
    for group in alive:
        send_signal(-group, signal.SIGKILL)


def find_strays(agent_id: str) -> list[int]:
    """The processes that carry the agent's id, even if they have left their rank's group."""
    return [pid for pid, environ in own_processes() if environ.get(AGENT_ID) == agent_id]


def kill_strays(agent_id: str) -> None:
    for _ in range(10):  # a stray may fork while we look
        strays = find_strays(agent_id)
        if not strays:
            return
        for pid in strays:
            send_signal(pid, signal.SIGKILL)
