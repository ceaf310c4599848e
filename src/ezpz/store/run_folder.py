"""The names of a run folder's files. docs/failures.md describes them; `format` versions them."""

import os

from ezpz.common.files import OUTPUTS, cache_folder

FORMAT = 1
RUN, VERDICT, HOSTS, REQUESTS, STACKS = "run.json", "verdict.json", "hosts", "requests", "stacks"
RUNS = os.path.join(OUTPUTS, "runs")
CODE = "code.json"
SOURCES = "sources.json"  # of a trial
USAGE = "usage.json"
# The supervisor touches REQUESTS this often, so that another host can tell that it is alive.
TOUCH_INTERVAL = 10.0


def evidence_name(attempt: int) -> str:
    return f"evidence-{attempt}.json"


def run_roots() -> list[str]:
    """Where run folders go, in order of preference."""
    first = os.environ.get("EZPZ_RUNS_DIR") or RUNS
    return [first, os.path.join(cache_folder(), "runs")]
