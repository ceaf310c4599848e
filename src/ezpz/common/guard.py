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

from ezpz.common.layout import ENTRY
from ezpz.common.processes import send_signal

STDERR_DESCRIPTOR = 9  # in an agent's guard: its first rank's stderr
# A shell costs a megabyte, and starts Python only when it is needed. It leaves its parent at
# once, because Slurm can kill by walking the process tree. It signals the groups itself, as
# Python may be slow to start, or gone. Each line on the pipe replaces the list of groups.
_SCRIPT = """trap '' HUP INT TERM USR1 USR2
exec 3<&0
signal=$1; shift
tell() { for group in $groups; do kill -s "$1" -- "-$group"; done; }
(
  groups=
  while read -r line; do [ "$line" = released ] && exit; groups=$line; done
  tell "$signal"
  "$@" $groups || [ "$signal" != 0 ] || tell KILL
) <&3 &
"""


def isolated_entry() -> list[str]:
    """Return the command for our programs, free of site-packages and PYTHON* variables."""
    return [sys.executable, "-I", "-S", ENTRY]


class Guard:
    def __init__(
        self, first_signal: str, role: list[str], env: dict[str, str], stderr: int | None = None
    ) -> None:
        """Start a guard. It sends `first_signal`, then runs `entry.py ROLE... GROUPS...`.

        Signal 0 leaves the groups to that program, which can still find their descendants.
        """
        argv = ["sh", "-c", _SCRIPT, "ezpz-guard", first_signal, *isolated_entry(), *role]
        env = env | {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        self._groups: set[int] = set()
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

    def watch(self, groups: set[int]) -> None:
        """Name the process groups to end, in place of the earlier ones."""
        if groups != self._groups:
            self._groups = groups
            self._tell(" ".join(map(str, groups)))

    def release(self) -> None:
        self._tell("released")
        os.close(self.pipe)

    def _tell(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self.pipe, f"{line}\n".encode())


def kill_groups_after(groups: Iterable[int], grace: float) -> None:
    alive, deadline = list(groups), time.monotonic() + grace
    while alive and time.monotonic() < deadline:
        time.sleep(0.1)
        alive = [group for group in alive if send_signal(-group, 0)]
    for group in alive:
        send_signal(-group, signal.SIGKILL)
