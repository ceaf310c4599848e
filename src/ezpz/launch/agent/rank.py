"""One rank's process, as its agent sees it."""

import _socket
import contextlib
import os
import signal
import sys

from ezpz.cluster import agent_link
from ezpz.launch.agent.placement import Seat
from ezpz.launch.protocol import STDERR, STDOUT, Orders
from ezpz.launch.sweep import send

HOOK_FOLDER = os.path.join(os.path.dirname(__file__), "hook")
NOTES = b"n"
KEPT_BYTES = 65536


class Rank:
    def __init__(self, number: int, pid: int, pipes: dict[int, bytes], stdin: int | None) -> None:
        self.number = number
        self.pid = pid
        self.pipes = pipes  # the open ones, each with what it carries
        self.stdin = stdin
        self.python_pids: list[int] = []  # not just `pid` when a script wraps the program
        self.stderr_tail = b""
        self.traceback = ""
        self.dump = b""
        self.dump_thread = 0
        self.dump_forced = False
        self.status: int | None = None  # negative for a signal
        self.reported = False
        self.stopped = False
        self.children_told = False
        self.kill_at = float("inf")
        self.dump_due = float("inf")
        self._note: bytes | None = None

    def descriptors(self) -> list[int]:
        return [*self.pipes, *([] if self.stdin is None else [self.stdin])]

    def read_notes(self, data: bytes) -> list[tuple[str, str]]:
        """Notes lie between NULs. What lies outside them is a dump of the stack."""
        notes = []
        for index, piece in enumerate(data.split(b"\0")):
            if index and self._note is not None:
                word, _, text = self._note.decode(errors="replace").partition(" ")
                notes.append((word, text))
            if index:
                self._note = b"" if self._note is None else None
            if self._note is None:
                self.dump = (self.dump + piece)[:KEPT_BYTES]
            else:
                self._note = (self._note + piece)[:KEPT_BYTES]
        return notes

    def is_python(self) -> bool:
        return self.pid in self.python_pids

    def programs(self) -> list[int]:
        """The Python processes that are running, but not their workers."""
        return [
            pid for pid in dict.fromkeys(self.python_pids) if _session_of(pid) in (self.pid, pid)
        ]

    def ask_for_stack(self) -> bool:
        self.dump, self.dump_forced = b"", False
        for pipe, kind in self.pipes.items():
            if kind == NOTES and self.programs():
                with contextlib.suppress(OSError):
                    return bool(os.write(pipe, b"?"))
        return False

    def force_stack(self) -> bool:
        """Once, for a program that holds on to the GIL. Linux takes a thread's id as a hint."""
        if self.dump or self.dump_forced or not self.dump_thread:
            return False
        self.dump_forced = True
        return _session_of(self.dump_thread) == self.pid and send(self.dump_thread, signal.SIGURG)

    def ask_to_end(self, number: int) -> None:
        """Signal the program but not its loader workers, which it needs while it saves."""
        programs = self.programs()
        if self.status is None and not self.is_python():
            programs.append(self.pid if programs else -self.pid)
        for pid in programs:
            send(pid, number)

    def warn(self, number: int) -> bool:
        """False if the program has no handler: a warning must not be what kills it."""
        listeners = [pid for pid in self.programs() or [self.pid] if _handles(pid, number)]
        for pid in listeners:
            send(pid, number)
        return bool(listeners)


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def _handles(pid: int, number: int) -> bool:
    """Without /proc there is no telling."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status") as file:
        masks = [line.split()[1] for line in file if line.startswith("SigCgt")]
        return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)
    return True


def fork_rank(
    seat: Seat, orders: Orders, err: tuple[int, int], agents_own: list[int]
) -> Rank | None:
    """Returns None in the new process, which by then has the rank's streams and variables."""
    number, stdin_rank = seat.identity.rank, orders.stdin_rank
    out = os.pipe()
    notes = [end.detach() for end in _socket.socketpair()]  # `socket` is slow to import
    # Launchers bring input to rank 0 only; another rank's comes through the control file.
    stdin = os.pipe() if number == stdin_rank != 0 else None
    pid = os.fork()
    if pid:
        for read, write in (out, err, notes):
            os.close(write)
            os.set_blocking(read, False)
        if stdin:
            os.close(stdin[0])
            os.set_blocking(stdin[1], False)
        pipes = {out[0]: STDOUT, err[0]: STDERR, notes[0]: NOTES}
        return Rank(number, pid, pipes, stdin[1] if stdin else None)

    os.setsid()
    if stdin or number != stdin_rank:
        source = stdin[0] if stdin else os.open(os.devnull, os.O_RDONLY)
        os.dup2(source, 0)
        os.close(stdin[1] if stdin else source)
    os.dup2((err if orders.one_stream else out)[1], 1)
    os.dup2(err[1], 2)
    for descriptor in (*out, *err, notes[0], *agents_own):
        os.close(descriptor)
    os.set_inheritable(notes[1], True)
    os.environ.update(seat.env)
    os.environ[agent_link.VARIABLE] = f"{notes[1]}:{os.fstat(notes[1]).st_ino}"
    if seat.cpus:
        os.sched_setaffinity(0, seat.cpus)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return None


def execute(command: list[str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)  # Python and background shells ignore these
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [HOOK_FOLDER, os.environ.get("PYTHONPATH")])
    )
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
