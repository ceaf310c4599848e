"""Ending what a launch leaves behind, even when its owner is killed without warning."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator

from ezpz.common.processes import environ_of

ENTRY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "agent", "entry.py")
AGENT_ID = "EZPZ_AGENT_ID"
ROLL = ".alive-"
WORDS_DESCRIPTOR = 9  # in the guard
# A shell costs a megabyte, and starts Python only when it is needed. It leaves its parent at
# once, because schedulers kill by walking the process tree.
_GUARD = """trap '' HUP INT TERM USR1 USR2
exec 3<&0
(read -r groups; read -r released || exec "$@" $groups) <&3 &
"""


def isolated_entry(python: str = sys.executable, entry: str = ENTRY) -> list[str]:
    """Starts our own helpers without reading site-packages or the user's PYTHON* variables."""
    return [python, "-I", "-S", entry]


class Guard:
    """Sweeps the watched process groups if this process ends before `release`.

    `words` is a rank's stderr, where the guard then looks for what nobody has read.
    """

    def __init__(
        self, agent_id: str = "", grace: float = 0, control_file: str = "", words: int | None = None
    ) -> None:
        duty = [*isolated_entry(), "sweep", agent_id, str(grace), control_file]
        read, self.pipe = os.pipe()
        shell = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _GUARD, "ezpz-guard", *duty],
            {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, read, 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_DUP2, 1, 2),
                (os.POSIX_SPAWN_DUP2, words or 1, WORDS_DESCRIPTOR),
            ],
            setpgroup=0,
        )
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


def send(pid: int, number: int) -> bool:
    """Signal a process, or with a negative id a group. False if it is gone."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def own_processes() -> Iterator[tuple[int, dict[str, str]]]:
    """This user's other processes, each with the environment that it started with."""
    with contextlib.suppress(FileNotFoundError), os.scandir("/proc") as entries:
        for entry in entries:
            if entry.name.isdigit() and int(entry.name) != os.getpid():
                with contextlib.suppress(OSError):
                    if entry.stat().st_uid == os.getuid() and (
                        environ := environ_of(int(entry.name))
                    ):
                        yield int(entry.name), environ


def sweep(groups: Iterable[int], agent_id: str, grace: float = 0) -> None:
    """Kill the groups, and the processes that left them but still carry the agent's id."""
    alive = [group for group in groups if not grace or send(-group, signal.SIGTERM)]
    deadline = time.monotonic() + grace
    while alive and time.monotonic() < deadline:
        time.sleep(0.1)
        alive = [group for group in alive if send(-group, 0)]
    for group in alive:
        send(-group, signal.SIGKILL)
    for _ in range(10 if agent_id else 0):  # a stray may fork while we look
        strays = [pid for pid, environ in own_processes() if environ.get(AGENT_ID) == agent_id]
        if not strays:
            break
        for pid in strays:
            send(pid, signal.SIGKILL)


def unread_words() -> bytes:
    with contextlib.suppress(OSError):
        os.set_blocking(WORDS_DESCRIPTOR, False)
        return os.read(WORDS_DESCRIPTOR, 1 << 16)
    return b""


def sign_roll(control_file: str) -> None:
    """Say that this node outlived its launcher, which tells the supervisor which one did not."""
    with contextlib.suppress(OSError):
        os.close(os.open(f"{control_file}{ROLL}{os.uname().nodename}", os.O_CREAT, 0o600))


def read_roll(control_file: str) -> set[str]:
    folder, name = os.path.split(control_file + ROLL)
    with contextlib.suppress(OSError):
        return {entry.removeprefix(name) for entry in os.listdir(folder) if entry.startswith(name)}
    return set()
