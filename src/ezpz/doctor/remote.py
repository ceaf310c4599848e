"""One of the doctor's programs on some of the job's nodes, through `ezpz launch`."""

import contextlib
import glob
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence

from ezpz.cluster.hosts import host_key
from ezpz.doctor.child import Child, Record, last, python_command
from ezpz.doctor.finding import CheckContext
from ezpz.launch.run_folder import VERDICT

LAUNCH = """import sys
sys.path[:] = filter(None, sys.path)
from ezpz.cli import launch_main
launch_main()"""
_ERROR_WORDS = re.compile(
    r"error|fail|unable|cannot|could not|denied|refused|no such", re.IGNORECASE
)


class RemoteRun(Child):
    def __init__(
        self, module: str, hosts: Sequence[str], context: CheckContext, scratch: str, *flags: str
    ) -> None:
        self.hosts, self.context = hosts, context
        self.by_host: dict[str, list[Record]] = {}
        self._findings: dict[str, object] = {}
        self._by_key = {host_key(host): host for host in hosts}
        self._folder = tempfile.mkdtemp(dir=scratch)
        env = {**os.environ, "EZPZ_RUNS_DIR": self._folder}
        flags += ("--quiet", "--grace=0.5", f"--launcher={context.launcher}")
        if context.remote:
            with open(f"{self._folder}/hosts", "w") as file:
                file.write("\n".join([*hosts, ""]))
            flags += (f"--hostfile={file.name}",)
        if module == "checks.node":  # it needs no rendezvous, so a bad port must not stop it
            env.pop("MASTER_PORT", None)
        command = [sys.executable, "-c", LAUNCH, *flags, "--", *python_command(module, context)]
        super().__init__(command, env)

    def take(self, record: Record) -> None:
        host = self.hosts[min(int(record["node"]), len(self.hosts) - 1)]
        if self.context.launcher == "srun":  # Slurm orders a step's nodes its own way
            host = self._by_key.get(host_key(str(record["slurm_name"])), host)
        if finding := record.get("finding"):  # one copy of what thousands of nodes say
            record["finding"] = self._findings.setdefault(repr(finding), finding)
        self.by_host.setdefault(host, []).append(record)
        super().take(record)

    def is_done(self, host: str) -> bool:
        return bool(last(self.by_host.get(host, []), "done"))

    def allowed_silence(self) -> float:
        doing = (last(records, "doing") for records in list(self.by_host.values()))
        return self.context.silence_limit + (self.context.import_limit if "torch" in doing else 0)

    def verdict(self) -> Record:
        for path in glob.glob(f"{glob.escape(self._folder)}/*/{VERDICT}"):
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                return dict(json.load(file))
        return {}

    def first_error(self) -> str:
        """The first thing that went wrong, in the words of the launcher or of the program."""
        verdict = self.verdict()
        if verdict.get("kind") in ("error", "port"):
            return str(verdict["cause"])
        lines = [line for line in self.other_lines if _ERROR_WORDS.search(line)] or self.other_lines
        return lines[0].removeprefix("ezpz: ") if lines else ""
