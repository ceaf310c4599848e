"""Putting one fault into a job of 2 x 2 ranks in the lab, and grading the verdict."""

import json
import re
import shlex
import sys
from typing import NamedTuple

from campaigns import LIST_LEFTOVERS
from faults.kinds import FAULTS, HERE, IDLE
from support import lab

DEADLINE = 170
HOLD_PORT = """
import socket, time, pathlib
server = socket.create_server(("", 23456))
pathlib.Path("struck").write_text(str(time.time()))
time.sleep(600)
"""
ACCUSATION = re.compile(r"ezpz: first failure: rank (\d+) on (\S+): (.*)")
LAST_MESSAGE = re.compile(r"^ezpz: .*(\n  .*)*\n\Z", re.MULTILINE)


class Case(NamedTuple):
    kind: str
    launcher: str
    rank: int
    moment: int = 1
    preload: bool = False

    def __str__(self):
        words = f"{self.kind} {self.launcher} rank {self.rank} step {self.moment}"
        return f"{words} preload" if self.preload else words

    def culprit(self):
        """A taken port is rank 0's, whatever `rank` is."""
        return 0 if self.kind == "port" else self.rank

    def host_of(self, rank):
        return "login" if self.launcher == "local" else f"node00{rank // 2 + 1}"


class Outcome(NamedTuple):
    grade: str  # right, unclear or wrong
    problems: list[str]
    seconds: float  # from the fault, or its timeout, to the end of the launch
    output: str

    def __str__(self):
        return f"{self.grade}, {self.seconds:.1f} s" if self.grade == "right" else self.grade


def script_for(folder, case):
    fault, script = FAULTS[case.kind], []
    if case.kind == "port":
        hold = shlex.join([sys.executable, "-c", HOLD_PORT])
        if case.launcher != "local":
            hold = f"lab-ssh node001 {shlex.quote(f'cd {shlex.quote(str(folder))}; {hold}')}"
        script.append(f"{hold} >/dev/null 2>&1 & until [[ -s struck ]]; do sleep 0.05; done")
    words = [f"timeout {DEADLINE}"]
    if case.launcher != "local":
        words.append("salloc -Q -N2 --ntasks-per-node=2")
    # A preload is silent, and on a busy machine it would use up a short --timeout.
    flags = fault.flags.format(idle=4 * IDLE if case.preload else IDLE)
    words.append(f"ezpz launch -n 4 --launcher {case.launcher} {flags}")
    if case.preload:
        words.append(f"--preload={fault.modules}")
    if fault.wrapper:
        words.append(shlex.join(["bash", "-c", fault.wrapper, "wrapper"]))
    words.append(f"python {shlex.quote(str(HERE / fault.program))} {fault.arguments}")
    words.append(f"{case.kind.rpartition('/')[2]} {case.culprit()} {case.moment}")
    script.append(f"{' '.join(words)} >output 2>&1 && echo 0 >status || echo $? >status")
    return "\n".join([*script, "date +%s.%N >ended", LIST_LEFTOVERS])


def unmet(checks):
    return [problem for problem, passed in checks.items() if not passed]


def false_accusations(case, verdict, record):
    """Where the program is at fault, any rank may stand for all."""
    first = ACCUSATION.match(verdict)
    accused = {int(first[1]): first[2]} if first else {}
    if record.get("rank") is not None:
        accused.setdefault(record["rank"], record["host"])
    return [
        f"it accuses rank {rank} on {host}"
        for rank, host in accused.items()
        if host != case.host_of(rank)
        or (rank != case.culprit() and FAULTS[case.kind].blame != "program")
    ]


def omissions(case, output, verdict, record):
    """What keeps a verdict from being the right one, though it accuses nobody falsely."""
    fault, first = FAULTS[case.kind], ACCUSATION.match(verdict)
    checks = {f"it lacks {text!r}": re.search(text, verdict) for text in fault.mentions}
    if fault.blame == "culprit":
        checks[f"the first line does not accuse the culprit of {fault.cause!r}"] = (
            first and re.match(fault.cause, first[3])
        )
    elif fault.blame == "program":
        checks[f"it lacks {fault.cause!r}"] = re.search(fault.cause, verdict)
    elif fault.blame == "nobody":
        checks["it is certain without proof"] = not record.get("certain")
    else:
        warning = rf"^ezpz: warning: .*rank {case.culprit()}\b.*{fault.cause}"
        checks[f"no line matches {warning!r}"] = re.search(warning, output, re.MULTILINE)
    if fault.omits:
        checks[f"it has {fault.omits!r}"] = not re.search(fault.omits, verdict)
    if fault.logged:
        log = output.removesuffix(verdict)
        checks[f"the log lacks {fault.logged!r}"] = re.search(fault.logged, log)
    return unmet(checks)


def grade(folder, case):
    """An unclear verdict is not certain and accuses nobody falsely. Any other miss is wrong."""
    fault, output = FAULTS[case.kind], (folder / "output").read_text(errors="replace")
    status, left = int((folder / "status").read_text()), (folder / "left").read_text()
    last, files = LAST_MESSAGE.search(output), list(folder.glob("outputs/runs/*/verdict.json"))
    verdict, record = last[0] if last else "", json.loads(files[0].read_text()) if files else {}
    errors = false_accusations(case, verdict, record) + unmet(
        {
            "the fault never struck": (folder / "struck").exists(),
            "the output does not end in a verdict": verdict or fault.blame == "warning",
            "there is no verdict of a launch that ended by itself": record.get("final")
            and record["kind"] != "stopped",
            "it reports success": status or fault.status == 0,
            f"processes are left: {left}": not left,
        }
    )
    misses = omissions(case, output, verdict, record)
    if fault.status not in (None, status):
        misses.append(f"status {status}, not {fault.status}")
    if errors or misses:
        name = "wrong" if errors or record["certain"] else "unclear"
        return Outcome(name, errors + misses + verdict.splitlines(), 0, output)
    ended, struck = (float((folder / name).read_text()) for name in ("ended", "struck"))
    allowance = 4 * IDLE if case.preload and "{idle}" in fault.flags else fault.allowance
    return Outcome("right", [], max(0, ended - struck - allowance), output)


def run_fault(folder, case):
    (folder / "scenario.sh").write_text(script_for(folder, case))
    nodes = 1 if case.launcher == "local" else 2
    env = {"HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": 1}
    lab("source scenario.sh", folder, nodes, env=env, timeout=DEADLINE + 120)
    return grade(folder, case)
