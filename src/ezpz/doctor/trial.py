"""One of the doctor's programs on some of the job's nodes, through `ezpz launch`."""

import contextlib
import glob
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence

from ezpz.doctor.child import Child, Record, last, python_command
from ezpz.doctor.finding import Situation
from ezpz.launch.run_folder import VERDICT

LAUNCH = """import sys
sys.path[:] = filter(None, sys.path)
from ezpz.cli import launch_main
launch_main()"""
_COMPLAINT = re.compile(r"error|fail|unable|cannot|could not|denied|refused|no such", re.IGNORECASE)


class Trial(Child):
    def __init__(
        self, role: str, hosts: Sequence[str], situation: Situation, scratch: str, *flags: str
    ) -> None:
        self.hosts, self.situation = hosts, situation
        self.by_host: dict[str, list[Record]] = {}
        self._findings: dict[str, object] = {}
        self._by_short_name = {host.partition(".")[0]: host for host in hosts}
        self._folder = tempfile.mkdtemp(dir=scratch)
        env = {**os.environ, "EZPZ_RUNS_DIR": self._folder}
        flags += ("--quiet", "--grace=0.5", f"--launcher={situation.launcher}")
        if situation.remote:
            with open(f"{self._folder}/hosts", "w") as file:
                file.write("\n".join([*hosts, ""]))
            flags += (f"--hostfile={file.name}",)
        if role == "node":  # which meets nobody, and should start whatever the master's port is
            env.pop("MASTER_PORT", None)
        command = [sys.executable, "-c", LAUNCH, *flags, "--", *python_command(role, situation)]
        super().__init__(command, env)

    def take(self, record: Record) -> None:
        host = self.hosts[min(int(record["node"]), len(self.hosts) - 1)]
        if self.situation.launcher == "srun":  # Slurm orders a step's nodes its own way
            host = self._by_short_name.get(str(record["slurm_name"]).partition(".")[0], host)
        if finding := record.get("finding"):  # one copy of what thousands of nodes say
            record["finding"] = self._findings.setdefault(repr(finding), finding)
        self.by_host.setdefault(host, []).append(record)
        super().take(record)

    def is_done(self, host: str) -> bool:
        return bool(last(self.by_host.get(host, []), "done"))

    def may_be_silent(self) -> float:
        doing = (last(records, "doing") for records in list(self.by_host.values()))
        return self.situation.patience + self.situation.import_limit * ("torch" in doing)

    def verdict(self) -> Record:
        for path in glob.glob(f"{glob.escape(self._folder)}/*/{VERDICT}"):
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                return dict(json.load(file))
        return {}

    def complaint(self) -> str:
        """The first thing that went wrong, in the words of the launcher or of the program."""
        verdict = self.verdict()
        if verdict.get("kind") in ("error", "port"):
            return str(verdict["cause"])
        lines = [line for line in self.said if _COMPLAINT.search(line)] or self.said
        return lines[0].removeprefix("ezpz: ") if lines else ""
