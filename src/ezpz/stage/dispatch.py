"""Giving the nodes a staging task, and collecting their answers."""

import json
import subprocess

from ezpz.common.records import JsonRecord, last
from ezpz.errors import EzpzError
from ezpz.plan.limits import seconds_setting
from ezpz.stage import node
from ezpz.stage.progress import now_and_then, say
from ezpz.stage.transfer import NoBroadcast
from ezpz.supervisor.on_nodes import NodeRun, NodesFailed, module_command, run_on_nodes

# The nodes' errors that staging treats in a way of their own.
_KINDS = {kind.__name__: kind for kind in (NoBroadcast, node.PackDamaged)}


def run_task(task: node.Task, hosts: list[str], launcher: str) -> dict[str, JsonRecord]:
    """Return each host's answer. Raise NodesFailed if any has failed or is silent."""
    command = module_command(node.__name__, json.dumps(task._replace(nodes=len(hosts))))
    sbcast, report = _Sbcast(task), now_and_then(say)

    def on_tick(run: NodeRun) -> None:
        if task.route == "sbcast":
            sbcast.step(run)
        report(f"{len(_values(run, 'answer')):,} of {len(hosts):,} nodes done")

    try:
        silence = seconds_setting("EZPZ_NODE_TIMEOUT", 60)
        run = run_on_nodes(command, hosts, launcher, silence, on_tick=on_tick)
    finally:
        sbcast.close()
    answers = _values(run, "answer")
    if failed := {host: answer for host, answer in answers.items() if "cause" in answer}:
        first = next(iter(failed.values()))
        alike = [host for host, answer in failed.items() if answer["cause"] == first["cause"]]
        kind = _KINDS.get(first.get("type", ""), EzpzError)
        raise NodesFailed(sorted(alike), first["cause"], first["fix"], kind)
    if silent := [host for host in hosts if host not in answers]:
        fix = "leave a dead node out with --hostfile; for a slow one, raise EZPZ_NODE_TIMEOUT"
        raise NodesFailed(silent, run.explain_silence(), fix, TimeoutError)
    return answers


def _values(run: NodeRun, key: str) -> dict[str, JsonRecord]:
    """Return the latest value of `key` from each host that has sent one."""
    found = {host: last(records, key) for host, records in list(run.by_host.items())}
    return {host: value for host, value in found.items() if value}


class _Sbcast:
    """Starts sbcast once every node is ready to receive the pack."""

    def __init__(self, task: node.Task) -> None:
        self._task = task
        self._process: subprocess.Popen[str] | None = None

    def step(self, run: NodeRun) -> None:
        if self._process:
            if self._process.poll():
                output = self._process.communicate()[0].strip()
                self._process = None
                raise EzpzError(f"the pack did not reach every node:\n{output}", node.ELSEWHERE)
        elif _values(run, "answer"):
            run.stop()  # a node has failed before it was ready, so the others would wait in vain
        elif len(ready := _values(run, "ready_in_step")) == len(run.hosts):
            # Send to our own step, which leaves out spares, dead nodes and those that have a copy.
            step = f"--jobid={ready[run.hosts[0]]}"
            self._process = subprocess.Popen(
                ["sbcast", "--force", step, self._task.pack, self._task.arrival],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
