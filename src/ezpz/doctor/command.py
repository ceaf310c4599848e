"""`ezpz doctor` once its flags are read: run the checks, print them, and return the status."""

import os
import signal
import sys
from collections.abc import Sequence

from ezpz.doctor import report
from ezpz.doctor.finding import ERROR, OK, WARNING

COLORS = {OK: 32, WARNING: 33, ERROR: 31}  # green, yellow and red


def run(script: list[str] | None, as_json: bool = False, timeout: float = 0) -> int:
    """Check the script, or else the job, within `timeout` seconds."""
    # An exception, unlike the signal's default, stops the children.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    hosts: Sequence[str] = ()
    try:
        if script:
            from ezpz.doctor.program import check_script

            findings = check_script(script)
        else:
            from ezpz.doctor.run import run_doctor

            findings, hosts = run_doctor(timeout)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    lines = report.as_lines(findings, hosts, _paint)
    print(report.as_json(findings, hosts, not script) if as_json else "\n".join(lines), flush=True)
    return int(any(finding.status == ERROR for finding in findings))


def _paint(text: str, status: str) -> str:
    is_plain = os.environ.get("NO_COLOR") or not os.isatty(1)
    return text if is_plain else f"\x1b[{COLORS[status]}m{text}\x1b[0m"
