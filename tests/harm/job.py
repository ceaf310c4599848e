"""A healthy job of 4 ranks, as seen from the lab's login node."""

import json
import os
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

PROGRAM = Path(__file__).with_name("program.py")
RANKS, PORTS = 4, "31000-31003"
BARE = {
    "srun": "srun -n 4",
    "openmpi": "mpiexec.openmpi --allow-run-as-root --bind-to none -n 4",
    "hydra": "mpiexec.hydra -n 4",
}
# A trouble this long outlasts the default wait before the notice of a silent node.
LONG = 70
START_TIMEOUT, END_TIMEOUT = 90, 150


class Case(NamedTuple):
    trouble: str
    launcher: str
    preload: bool = False
    seconds: int = 8  # that the trouble lasts
    batch: bool = False  # launch from a batch script on node001, not from the login node
    ends_meanwhile: bool = False  # the ranks finish while the trouble lasts
    seed: int = 0
    bare: bool = False  # without ezpz, as a control

    def __str__(self):
        flags = [name.replace("_", "-") for name, value in self._asdict().items() if value is True]
        return " ".join([self.trouble, self.launcher, f"{self.seconds} s", *flags])


def shell(command, **options):
    return subprocess.check_output(command, shell=True, text=True, **options)


def on_host(host, command):
    """Run a command in the network namespace of one of the lab's hosts."""
    return shell(command if host == "login" else f"ip netns exec {host} {command}")


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return result


class Reader(threading.Thread):
    """Copies one of the launch's streams from a pipe to a file, at a rate that can be limited."""

    def __init__(self, name):
        super().__init__(name=name, daemon=True)
        self.bytes_per_second = None
        self.descriptor = None
        os.mkfifo(f"{name}.pipe")

    def run(self):
        self.descriptor = os.open(f"{self.name}.pipe", os.O_RDONLY)
        with open(self.name, "wb", buffering=0) as file:
            while data := os.read(self.descriptor, self._allowance()):
                file.write(data)

    def _allowance(self):
        while (rate := self.bytes_per_second) is not None:
            time.sleep(0.1)
            if rate:
                return rate // 10
        return 1 << 16


class Job:
    def __init__(self, case):
        self.case = case
        self.is_local = case.launcher == "local"
        self.hosts = ["login"] if self.is_local else ["login", "node001", "node002"]
        self.launch_host = "node001" if case.batch else "login"
        self.python = sys.executable
        self.env = {"EZPZ_PORT_RANGE": PORTS}
        if case.seconds < LONG:
            self.env["EZPZ_LATE_AFTER"] = "4"
        self.stdout, self.stderr = Reader("stdout"), Reader("stderr")

    def start(self):
        """Return once every rank has printed its first line."""
        case = self.case
        launch = f"{self.python} -m ezpz launch --quiet -n {RANKS} --launcher {case.launcher}"
        if case.preload:
            launch += " --preload=json"
        if case.bare:
            launch = BARE[case.launcher]
        settings = shlex.join(f"{name}={value}" for name, value in self.env.items())
        Path("job.sh").write_text(
            "#!/bin/bash\n"
            f"env {settings} {launch} {self.python} {shlex.quote(str(PROGRAM))}"
            " </dev/null >stdout.pipe 2>stderr.pipe &\n"
            "echo $! >pid; wait $!; echo $? >status.new; mv status.new status\n"
        )
        self.stdout.start()
        self.stderr.start()
        sizes = "-Q -N2 --ntasks-per-node=2"
        start = f"sbatch {sizes} -o job.log" if case.batch else f"salloc {sizes} bash"
        with open("job.log", "a") as log:
            command = f"{'bash' if self.is_local else start} job.sh"
            subprocess.Popen(command.split(), stdout=log, stderr=log, start_new_session=True)
        wait_until(lambda: self.has_ended() or self._count("up") == RANKS, START_TIMEOUT)
        assert self._count("up") == RANKS, "the ranks did not start"
        time.sleep(1)

    def let_run(self):
        """Let the job run for as long as the trouble is to last."""
        time.sleep(self.case.seconds / 2)
        if self.case.ends_meanwhile:
            Path("finish").touch()
        time.sleep(self.case.seconds / 2)

    def let_recover(self):
        """Let the job print some more once its silent node is back."""
        if not self.case.bare:
            wait_until(lambda: self.has_ended() or b"is back" in Path("stderr").read_bytes(), 20)
        time.sleep(1)

    def finish(self):
        Path("finish").touch()
        assert wait_until(self.has_ended, END_TIMEOUT), "the launch did not end"
        for reader in (self.stdout, self.stderr):
            reader.join(10)
            assert not reader.is_alive(), f"a process that is left holds {reader.name} open"

    def flood(self, lines):
        """Have each rank print this many lines at once."""
        Path("flood.new").write_text(str(lines))
        os.rename("flood.new", "flood")

    def has_ended(self):
        return Path("status").exists()

    def pid(self):
        return int(Path("pid").read_text())

    def record_of(self, rank):
        return json.loads(Path(f"done-{rank}").read_text())

    def _count(self, prefix):
        return len(list(Path().glob(f"{prefix}-?")))
