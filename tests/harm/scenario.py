"""Running one trouble in a lab of its own, and what must hold afterwards."""

import itertools
import json
import re
import shlex
import sys
import time
from typing import NamedTuple

from campaigns import LIST_LEFTOVERS
from harm.job import RANKS
from harm.program import line, stream_of
from support import ROOT, lab

RANK_LINE = re.compile(r"rank (\d) line ")
# What ezpz and the launchers may add to stderr. A message of ours may go on in indented lines.
MESSAGE = re.compile(r"ezpz: |  +\S|srun: |mpiexec\S*: Forwarding signal |slurmstepd\S*: ")
SILENT_NODE = ("^ezpz: warning: .*has been silent for", "^ezpz: .*is back")
STACKS = ("^ezpz: no output for",)
WARNING = ("^ezpz: warning: ",)
NOTICES = {
    "stopped-node": SILENT_NODE,
    "network-cut": SILENT_NODE,
    "stalled-run-folder": STACKS,
    "deleted-run-folder": STACKS,
    "dead-controller": STACKS,
    "moved-venv": STACKS,
    "port-refused": WARNING,
    "port-dropped": WARNING,
}


class Outcome(NamedTuple):
    problems: list[str]
    seconds: float

    def __str__(self):
        return f"{'FAILED' if self.problems else 'unharmed'}, {self.seconds:.0f} s"


def stream_problems(name, text, counts):
    """Each rank's lines must be whole, complete, once and in order, with only messages between."""
    by_rank = {str(rank): [] for rank in counts}
    strays = []
    for printed in text.splitlines(keepends=True):
        if match := RANK_LINE.match(printed):
            by_rank[match[1]].append(printed)
        elif name == "stdout" or not MESSAGE.match(printed):
            strays.append(printed)
    if strays:
        yield f"{name} has {len(strays)} stray lines, first {strays[0][:200]!r}"
    for rank, count in counts.items():
        expected = [line(rank, number) for number in range(count) if stream_of(number) == name]
        found = by_rank[str(rank)]
        for want, got in itertools.zip_longest(expected, found, fillvalue=""):
            if want != got:
                sizes = f"{len(found)} lines of {len(expected)}"
                yield f"{name} of rank {rank} has {sizes}, and {got[:200]!r} for {want[:30]!r}"
                break


def job_problems(folder, case):
    if status := int((folder / "status").read_text()):
        yield f"status {status}"
    if left := (folder / "left").read_text():
        yield f"processes are left: {left}"
    records = [folder / f"done-{rank}" for rank in range(RANKS)]
    if not all(record.exists() for record in records):
        yield "not every rank finished"
        return
    counts = {rank: json.loads(record.read_text())["lines"] for rank, record in enumerate(records)}
    texts = {name: (folder / name).read_text(errors="replace") for name in ("stdout", "stderr")}
    for name, text in texts.items():
        yield from stream_problems(name, text, counts)
    for notice in () if case.bare else NOTICES.get(case.trouble, ()):
        if not re.search(notice, texts["stderr"], re.MULTILINE):
            yield f"stderr lacks {notice!r}"


def run_trouble(folder, case):
    began = time.monotonic()
    command = shlex.join([sys.executable, "-m", "harm.troubles", json.dumps(case)])
    script = f"{command} || echo 'the scenario failed'\n{LIST_LEFTOVERS}"
    nodes = 1 if case.launcher == "local" else 2
    done = lab(script, folder, nodes, env={"PYTHONPATH": ROOT / "tests"}, timeout=600, check=False)
    problems = done.stderr.splitlines()[-1:] if done.returncode or done.stdout else []
    if (folder / "status").exists():
        problems += job_problems(folder, case)
    elif not problems:
        problems.append("the launch did not end")
    (folder / "lab.log").write_text(done.stderr)
    return Outcome(problems, time.monotonic() - began)
