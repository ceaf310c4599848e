"""Commands to the agents: written to a file in the run folder, and announced by a signal.

The launcher carries the signal, so no agent polls the shared file system and no port is opened.
"""

import contextlib
import json
import os
import signal
import subprocess

from ezpz.launch.protocol import HELD_LAUNCHERS
from ezpz.launch.sweep import send

MOST_MISSES = 4  # in a row: a busy Slurm controller refuses now and then


class Control:
    def __init__(self, path: str, launcher: str) -> None:
        self.path = path
        self.launcher = launcher
        self.step = ""  # Slurm's JOB.STEP, which the agents report
        self.unannounced = False
        self.failed = self._released = False
        self._misses, self._not_before = 0, 0.0
        self._ringing: subprocess.Popen[bytes] | None = None
        self._append("")  # NFS would go on denying a file that an agent once missed

    def post(self, do: str, **fields: object) -> None:
        if not self._released:
            self._append(json.dumps({"do": do, **fields}) + "\n")
            self.unannounced = True

    def release(self) -> None:
        """The last command: no bell follows it."""
        if self.launcher in HELD_LAUNCHERS and not self._released:
            self.post("release")
            self._released = True

    def ring(self, launcher_pid: int, now: float) -> None:
        """Announce what has been posted, if anything."""
        if self._ringing:
            if self._ringing.poll() is None:
                return
            if self._ringing.returncode:
                self._misses += 1
                self.failed |= self._misses >= MOST_MISSES
                self.unannounced, self._not_before = True, now + min(self._misses, MOST_MISSES)
            else:
                self._misses = 0
            self._ringing = None
        if not self.unannounced or now < self._not_before:
            return
        self.unannounced = False
        if self.launcher != "srun":
            send(launcher_pid, signal.SIGUSR1)
            return
        # Slurm signals every process of a step, the ranks too, so it must be one that they ignore.
        try:
            self._ringing = subprocess.Popen(
                ["scancel", f"--signal={signal.SIGWINCH:d}", self.step],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            self.failed = True

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self.path)
        if self._ringing:
            with contextlib.suppress(OSError):
                self._ringing.kill()
            self._ringing.wait()

    def _append(self, text: str) -> None:
        try:
            with open(self.path, "a") as file:
                file.write(text)
        except OSError:
            self.failed = True
