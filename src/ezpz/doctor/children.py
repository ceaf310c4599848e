"""Whatever may crash or hang runs in a child: on this host, or on the job's nodes."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from ezpz.common.records import JsonRecord, emit, last
from ezpz.diagnosis.verdict import Outcome
from ezpz.doctor.finding import WARNING, Check, CheckContext, Finding
from ezpz.supervisor.on_nodes import NodeRun

# The current folder is left off sys.path: a user's `random.py` is a finding, not a crash.
START = """import sys
sys.path[:] = filter(None, sys.path)
import {module}, json
from ezpz.doctor.finding import CheckContext
{module}.main(CheckContext(*json.loads(sys.argv[1])))"""
_ERROR_WORDS = re.compile(r"error|fail|unable|cannot|could not|denied|refused|no such", re.I)


def python_command(module: str, context: CheckContext) -> list[str]:
    """Return the command that calls `main(context)` of the module ezpz.doctor.MODULE."""
    return [sys.executable, "-c", START.format(module=f"ezpz.doctor.{module}"), json.dumps(context)]


def run_checks(checks: Mapping[str, Check], context: CheckContext) -> None:
    """In a child, run the checks, and emit the records `doing`, `finding` and `done`."""
    for name, check in checks.items():
        emit(doing=name)
        try:
            for finding in check(context):
                emit(finding=finding)
        except Exception as error:  # the other checks still count
            cause = f"could not be checked: {type(error).__name__}: {error}"
            emit(finding=Finding(name, WARNING, cause, "ezpz doctor"))
    emit(doing="", done=True)


def findings_in(records: Iterable[JsonRecord]) -> list[Finding]:
    return [Finding(*record["finding"]) for record in records if "finding" in record]


class RemoteRun(NodeRun):
    """One of the doctor's modules on `hosts`: once on each, or on the ranks of a usual launch."""

    def __init__(
        self, module: str, hosts: Sequence[str], context: CheckContext, every_rank: bool = False
    ) -> None:
        self.context = context
        self._findings: dict[str, object] = {}
        super().__init__(
            python_command(module, context),
            hosts,
            context.launcher,
            flags=() if every_rank else ("-ppn=1",),
            pin_hosts=context.remote,
            # The node checks need no rendezvous, so a bad port must not stop them.
            unset=("MASTER_PORT",) if module == "checks.node" else (),
        )

    def take(self, record: JsonRecord) -> None:
        if finding := record.get("finding"):  # keep one copy of what thousands of nodes say
            record["finding"] = self._findings.setdefault(repr(finding), finding)
        super().take(record)

    def is_done(self, host: str) -> bool:
        return bool(last(self.by_host.get(host, []), "done"))

    def allowed_silence(self) -> float:
        doing = (last(records, "doing") for records in list(self.by_host.values()))
        return self.context.silence_limit + (self.context.import_limit if "torch" in doing else 0)

    def first_error(self) -> str:
        """Return the first error, in the words of the launcher or of the program."""
        if self.verdict.get("kind") in (Outcome.ERROR, Outcome.PORT):
            return str(self.verdict["cause"])
        lines = [line for line in self.other_lines if _ERROR_WORDS.search(line)] or self.other_lines
        return lines[0].removeprefix("ezpz: ") if lines else ""
