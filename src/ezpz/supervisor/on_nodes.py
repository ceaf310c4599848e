"""Running one of ezpz's own programs on a job's nodes: for staging, `ezpz kill` and the doctor.

It is an ordinary `ezpz launch` in a child process, so it reaches the nodes as a user's launch does,
and cleans up in the same way. The program reports with `ezpz.common.records.emit`.
"""

import contextlib
import glob
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence

from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.layout import ENTRY, PACKAGE_PARENT
from ezpz.common.records import JsonRecord
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.plan.options import Options
from ezpz.plan.plan import Plan
from ezpz.plan.planning import make_plan
from ezpz.store.run_folder import VERDICT
from ezpz.supervisor.child import Child, wait

MOST_LINES_SHOWN = 8


class NodesFailed(EzpzError):
    """Some nodes have no copy. `kind` is the type of their error, or TimeoutError for silence."""

    def __init__(self, hosts: list[str], reason: str, fix: str, kind: type = EzpzError) -> None:
        super().__init__(f"cannot stage on {listing(hosts)}: {reason}", fix)
        self.hosts, self.reason, self.kind = hosts, reason, kind


def isolated_python() -> list[str]:
    """Return the venv's base interpreter, without site-packages: a node may not see the venv."""
    return [os.path.realpath(sys.executable), "-I", "-S"]


def plan_for_each_node(hostfile: str = "", allow_in_rank: bool = False) -> Plan:
    """Plan one task on each of the job's nodes, or of the file's."""
    options = Options([sys.executable], [], {}, ranks_per_node=1, hostfile=hostfile)
    return make_plan(options._replace(allow_in_rank=allow_in_rank))


class NodeRun(Child):
    """A launch of `command`. After `wait`, `by_host` has the records of each host that sent any.

    `flags` go to `ezpz launch`; by default they ask for one task on each node. `pin_hosts=False`
    is for `hosts` that the launch would take anyway. With `isolated`, the launch uses neither this
    venv nor the machine's wrapper.
    """

    def __init__(
        self,
        command: Sequence[str],
        hosts: Sequence[str],
        launcher: str,
        *,
        flags: Sequence[str] = ("-ppn=1",),
        pin_hosts: bool = True,
        isolated: bool = False,
        unset: Sequence[str] = (),
        silence: float = math.inf,
        grace: float = 0.5,
    ) -> None:
        self.hosts, self.stop_seconds, self.silence = hosts, grace + 1, silence
        self.by_host: dict[str, list[JsonRecord]] = {}
        self.verdict: JsonRecord = {}  # the content of verdict.json, once the launch has ended
        # Slurm orders a step's nodes its own way, so there a node's number does not name it.
        self._slurm_names = set(hosts) if LAUNCHERS[launcher].is_slurm_step else set()
        self._folder = tempfile.mkdtemp(prefix="ezpz-nodes-")
        flags = [*flags, "--quiet", f"--grace={grace}", f"--launcher={launcher}"]
        if pin_hosts:
            with open(f"{self._folder}/hosts", "w") as file:
                print(*hosts, sep="\n", file=file)
            flags.append(f"--hostfile={file.name}")
        env = {name: value for name, value in os.environ.items() if name not in unset}
        env |= {"EZPZ_RUNS_DIR": self._folder, "_EZPZ_NO_WRAPPER": "1" if isolated else ""}
        env["EZPZ_NO_CLAIMS"] = "1"  # it must run on these hosts, and takes nothing from a launch
        env["EZPZ_SAVE_TIMEOUT"] = "0"  # our own programs can be ended at any time
        python = isolated_python() if isolated else [sys.executable]
        super().__init__([*python, ENTRY, "child-launch", *flags, "--", *command], env)

    def take(self, record: JsonRecord) -> None:
        by_number = self.hosts[min(int(record["node"]), len(self.hosts) - 1)]
        host = record["slurm_name"] if record["slurm_name"] in self._slurm_names else by_number
        self.by_host.setdefault(host, []).append(record)
        super().take(record)

    def close(self, deadline: float) -> None:
        super().close(deadline)
        for path in glob.glob(f"{glob.escape(self._folder)}/*/{VERDICT}"):
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                self.verdict = json.load(file)
        shutil.rmtree(self._folder, ignore_errors=True)

    def explain_silence(self) -> str:
        """Return `no answer`, with the first lines of the launcher and the supervisor."""
        # The verdict ends by pointing to the run folder, which is gone by now.
        lines = [line for line in self.other_lines if line.strip("- ") and self._folder not in line]
        return "\n  | ".join(["no answer", *lines[:MOST_LINES_SHOWN]])


def run_on_nodes(
    command: Sequence[str],
    hosts: Sequence[str],
    launcher: str,
    silence: float,
    pin_hosts: bool = True,
    on_tick: Callable[[NodeRun], object] = lambda _: None,
) -> NodeRun:
    """Run a standard-library program once on each host, and wait for it.

    It is stopped when no host has sent a record for `silence` seconds. `on_tick` is called many
    times a second meanwhile.
    """
    run = NodeRun(
        command,
        hosts,
        launcher,
        pin_hosts=pin_hosts,
        isolated=True,
        unset=("MASTER_ADDR", "MASTER_PORT"),  # these are for the user's ranks
        silence=silence,
        grace=3,
    )
    wait([run], on_tick=lambda: on_tick(run))
    return run


def module_command(module: str, *args: str) -> list[str]:
    """Return the command that calls `main(*args)` of one of our modules, for `run_on_nodes`."""
    code = f"import sys; sys.path.append(sys.argv[1]); import {module} as m; m.main(*sys.argv[2:])"
    return [*isolated_python(), "-c", code, PACKAGE_PARENT, *args]
