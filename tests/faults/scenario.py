"""Putting one fault into a job of 2 x 2 ranks in the lab, and what the verdict must then be."""

import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from support import lab

PROGRAM = Path(__file__).with_name("program.py")
LAUNCHERS = ("srun", "openmpi", "hydra", "local")
IDLE, GRACE, COLLECTIVE_TIMEOUT = 5, 2, 3


def line_of(marker):
    lines = PROGRAM.read_text().splitlines()
    return f"program.py:{next(n for n, line in enumerate(lines, 1) if line.endswith(marker))}"


class Fault(NamedTuple):
    status: int
    cause: str
    flags: str = ""
    allowance: int = 0  # seconds that must pass before the job can end


FAULTS = {
    "raise": Fault(1, "ValueError: loss is nan"),
    "raise-busy": Fault(1, "ValueError: loss is nan"),
    "kill": Fault(137, "killed by SIGKILL"),
    "hang": Fault(124, f"hangs at .*{line_of('# hang')}", f"--timeout {IDLE}", IDLE),
    "absent": Fault(124, f"never reached .*{line_of('# absent')}", f"--timeout {IDLE}", IDLE),
    "import": Fault(1, "ModuleNotFoundError: No module named 'a_module_that_is_missing'"),
    "port": Fault(1, r"port 23456 \(MASTER_PORT\) is taken", "-x MASTER_PORT=23456"),
    "crash": Fault(139, "killed by SIGSEGV"),
    "exit": Fault(7, "exit code 7"),
    "leave": Fault(1, "ended early with status 0"),
    "deaf": Fault(1, "ValueError: loss is nan", f"--grace {GRACE}", GRACE),
    "hang-timeout": Fault(1, f"hangs at .*{line_of('# hang')}", "", COLLECTIVE_TIMEOUT),
    "absent-timeout": Fault(1, f"never reached .*{line_of('# absent')}", "", COLLECTIVE_TIMEOUT),
}
HOLD_PORT = """
import socket, time, pathlib
server = socket.create_server(("", 23456))
pathlib.Path("struck").write_text(str(time.time()))
time.sleep(600)
"""


class Outcome(NamedTuple):
    problems: list[str]
    seconds: float  # from the fault, or its timeout, to the end of the launch
    output: str


def run_fault(folder, kind, launcher, rank, moment=1, preload=False):
    """A taken port is rank 0's, whatever `rank` is."""
    fault, rank = FAULTS[kind], 0 if kind == "port" else rank
    local = launcher == "local"
    hold = shlex.join([sys.executable, "-c", HOLD_PORT])
    hold = (
        hold
        if local
        else f"lab-ssh node001 {shlex.quote(f'cd {shlex.quote(str(folder))}; {hold}')}"
    )
    script = [
        f"{hold} >/dev/null 2>&1 & until [[ -s struck ]]; do sleep 0.05; done" * (kind == "port"),
        f"{'' if local else 'salloc -Q -N2 --ntasks-per-node=2'} ezpz launch -n 4 --launcher {launcher}"
        f" {fault.flags} {'--preload' * preload} python {shlex.quote(str(PROGRAM))}"
        f" {kind} {rank} {moment} 2>&1 && echo 0 >status || echo $? >status",
        "date +%s.%N >ended",
        "sleep 0.2; pgrep -af 'faults/[p]rogram.py|agent/[e]ntry.py' | grep -v pgrep >left || :",
    ]
    (folder / "scenario.sh").write_text("\n".join(script))
    output = lab("source scenario.sh", folder).stdout
    host = "login" if local else f"node00{rank // 2 + 1}"
    verdict = rf"^ezpz: first failure: rank {rank} on {host}: {fault.cause}.*(\n  .*)+\n\Z"
    status, left = int((folder / "status").read_text()), (folder / "left").read_text()
    checks = {
        f"the last lines are not {verdict!r}": re.search(verdict, output, re.MULTILINE),
        f"status {status}, not {fault.status}": status == fault.status,
        f"processes are left: {left}": not left,
        "the fault never struck": (folder / "struck").exists(),
    }
    problems = [problem for problem, passed in checks.items() if not passed]
    times = [float((folder / name).read_text()) for name in ("ended", "struck") if not problems]
    return Outcome(problems, times[0] - times[1] - fault.allowance if times else 0, output)
