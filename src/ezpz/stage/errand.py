"""Running a task once on each node, through the job's own launcher."""

import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from typing import Any

from ezpz.errors import EzpzError
from ezpz.launch.guard import isolated_entry
from ezpz.launch.options import Options
from ezpz.launch.plan import Plan, make_plan
from ezpz.launch.supervisor.launcher_process import LauncherProcess
from ezpz.launch.supervisor.limits import seconds_setting
from ezpz.stage import NodesFailed
from ezpz.stage.node import ELSEWHERE, Task
from ezpz.stage.progress import Progress

NODE_ENTRY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "__main__.py")
NO_ANSWER = "no answer"
TICK = 0.1
LAUNCHER_LINES = 8

Event = dict[str, Any]


def plan_for_each_node(launcher: str = "", hostfile: str = "") -> Plan:
    options = Options([sys.executable], [], {}, ranks_per_node=1)
    return make_plan(options._replace(launcher=launcher, hostfile=hostfile))


class Errand:
    """`run` gives each host's answer, or raises NodesFailed."""

    def __init__(self, hosts: list[str], launcher: str, progress: Progress) -> None:
        self.hosts, self.launcher, self.progress = hosts, launcher, progress
        self.answers: dict[str, Event] = {}
        self.said: list[str] = []
        self._ready = 0
        self._sbcast: subprocess.Popen[str] | None = None

    def run(self, task: Task) -> dict[str, Event]:
        task = task._replace(launcher=self.launcher, nodes=len(self.hosts))
        with tempfile.NamedTemporaryFile("w", prefix="ezpz-hosts-") as hostfile:
            argv, env = [], dict(os.environ)
            if self.launcher != "local":
                print(*self.hosts, sep="\n", file=hostfile, flush=True)
                plan = plan_for_each_node(self.launcher, hostfile.name)
                argv, env = [*plan.line, *plan.forward_flags], plan.env
                program = os.path.realpath(shutil.which(argv[0]) or argv[0])
                task = task._replace(mpi_prefix=os.path.dirname(os.path.dirname(program)))
            argv += [*isolated_entry(os.path.realpath(sys.executable), NODE_ENTRY), task.encode()]
            stdin = os.open(os.devnull, os.O_RDONLY)
            process = LauncherProcess(argv, env, stdin, grace=0, one_stream=True)
            try:
                self._listen(process, task)
            finally:
                if self._sbcast:
                    self._sbcast.kill()
                    self._sbcast.communicate()
                process.close()
                os.close(process.pipes[0])
        self._check()
        return self.answers

    def _listen(self, process: LauncherProcess, task: Task) -> None:
        patience, heard = seconds_setting("EZPZ_NODE_TIMEOUT", 60), time.monotonic()
        rest, at_end = b"", False
        while not at_end and time.monotonic() - heard < patience:
            data = b""
            if select.select(process.pipes, [], [], TICK)[0]:
                at_end = not (data := os.read(process.pipes[0], 1 << 16))
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                if b'{"event"' in line:
                    heard, event = time.monotonic(), json.loads(line[line.index(b'{"event"') :])
                    self._on_event(event["rank"], event, task)
                else:
                    self.said.append(line.decode(errors="replace"))
            if self._sbcast and self._sbcast.poll():
                complaint = self._sbcast.communicate()[0].strip()
                self._sbcast = None
                raise EzpzError(f"the pack did not reach every node:\n{complaint}", ELSEWHERE)
            if task.route == "sbcast" and self.answers and not self._sbcast:
                return  # one has failed before it was ready, so the others wait in vain
            self.progress.now_and_then(f"{len(self.answers):,} of {len(self.hosts):,} nodes done")

    def _on_event(self, rank: int, event: Event, task: Task) -> None:
        if event["event"] in ("done", "failed"):
            self.answers[event["host"] or self.hosts[rank]] = event
        elif event["event"] == "ready" and task.route == "sbcast":
            self._ready += 1
            if self._ready == len(self.hosts):
                # To our step, which leaves out spares, dead nodes and those that have a copy.
                command = ["sbcast", "--force", f"--jobid={event['step']}", task.pack, task.arrival]
                self._sbcast = subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
                )

    def _check(self) -> None:
        failed = {host: event for host, event in self.answers.items() if "cause" in event}
        if failed:
            first = next(iter(failed.values()))
            alike = [host for host, event in failed.items() if event["cause"] == first["cause"]]
            raise NodesFailed(sorted(alike), first["cause"], first["fix"])
        if silent := [host for host in self.hosts if host not in self.answers]:
            said = [line.strip() for line in self.said if line.strip("- ")][:LAUNCHER_LINES]
            raise NodesFailed(
                silent,
                "\n  | ".join([NO_ANSWER, *said]),
                "leave a dead node out with --hostfile; for a slow one, raise EZPZ_NODE_TIMEOUT",
            )
