"""The site's launcher as a child process."""

import contextlib
import fcntl
import os
import signal
import subprocess
import termios

from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.guard import Guard
from ezpz.common.processes import send_signal
from ezpz.errors import EzpzError
from ezpz.plan.plan import Plan

# Time for a launcher to pass SIGTERM on and end, beyond the ranks' own grace.
LAUNCHER_GRACE = 3.0


def leave_terminal() -> None:
    """Take this process out of the reach of Ctrl-C, but not out of the job's session.

    PBS suspends, counts and limits a job by its session. A background group that kept the terminal
    would be stopped if it read from it.
    """
    os.setpgid(0, 0)
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)


def grace_of(plan: Plan) -> float:
    """Return its time to end if we are killed. A local agent stays until its ranks have saved."""
    return plan.limits.grace + (0 if LAUNCHERS[plan.launcher].starts_tasks else plan.limits.save)


class LauncherProcess:
    """`pipes` are its stdout and stderr, or one pipe for both. Whoever reads them closes them."""

    def __init__(
        self, argv: list[str], env: dict[str, str], stdin: int, grace: float, one_stream: bool
    ) -> None:
        self._guard = Guard("TERM", ["launcher-guard", str(grace + LAUNCHER_GRACE)], {})
        ends = [os.pipe() for _ in range(1 if one_stream else 2)]
        self.pipes = [read for read, _ in ends]
        try:
            self._process = subprocess.Popen(
                argv,
                env=env,
                stdin=stdin,
                stdout=ends[0][1],
                stderr=ends[-1][1],
                preexec_fn=leave_terminal,  # on Ctrl-C, srun would kill the ranks outright
                close_fds=False,  # the user's, as of `<(...)`; ours are not inheritable
            )
        except OSError as error:
            self._guard.release()
            for read in self.pipes:
                os.close(read)
            raise EzpzError(
                f"cannot start {argv[0]}: {error.strerror}", "run ezpz doctor"
            ) from None
        finally:
            for descriptor in (stdin, *(write for _, write in ends)):
                os.close(descriptor)
        self.pid, self._is_closed = self._process.pid, False
        self._guard.watch({self.pid})

    def status(self) -> int | None:
        status = self._process.poll()
        return status if status is None or status >= 0 else 128 - status

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self._process.poll() is None:
            send_signal(self.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(LAUNCHER_GRACE)
        send_signal(-self.pid, signal.SIGKILL)
        self._process.wait()
        self._guard.release()
