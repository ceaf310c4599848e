"""The text of `ezpz report`."""

from ezpz.common.text import listing
from ezpz.diagnosis import stored
from ezpz.diagnosis.decision import decide
from ezpz.diagnosis.hang import Hang, stacks_of_failures
from ezpz.diagnosis.verdict import Outcome
from ezpz.errors import EzpzError
from ezpz.store.reading import Run, read_evidence
from ezpz.store.state import FOR_TIME
from ezpz.views import usage

MOST_HOSTS_SHOWN = 8


def also_running(runs: list[Run]) -> list[str]:
    return [f"also running: {run.folder} ({run.job() or run.about['command']})" for run in runs]


def describe(run: Run) -> list[str]:
    about = run.about
    logs = len(list(run.folder.glob("rank-*.log")))
    facts = {
        "run": run.folder,
        "command": about["command"],
        "started": f"{about['started']} in {about['directory']}",
        "job": run.job(),
        "machine": about["machine"],
        "ranks": f"{about['ranks']:,} on {listing(about['hosts'], MOST_HOSTS_SHOWN)}",
        "launcher": about["launcher_line"] or about["launcher"],
        "versions": ", ".join(" ".join(pair) for pair in about["versions"].items()),
        "logs": logs and f"{logs:,} files, {run.folder}/rank-*.log",
        "state": _state(run),
    }
    lines = [f"{name:9} {value}" for name, value in facts.items() if value]
    lines += usage.report_lines(run)
    verdicts = [*run.verdict["earlier"], run.verdict] if run.verdict else []
    for number, verdict in enumerate(verdicts):
        heading = [f"attempt {number}"] if len(verdicts) > 1 else []
        lines += ["", *heading, *verdict["lines"], *_stacks(run, number)]
    return lines


def _stacks(run: Run, attempt: int) -> list[str]:
    """The whole stacks of an attempt that failed."""
    try:
        if not (content := read_evidence(run, attempt)):
            return []
        evidence, ending = stored.from_json(content)
    except (EzpzError, KeyError, TypeError, ValueError) as error:
        return ["", f"its evidence cannot be read: {getattr(error, 'cause', error)}"]
    lines = stacks_of_failures(evidence)
    # Where a rank's own error is the cause, the others' stacks only show that they were stopped.
    is_error = decide(evidence, ending).kind is Outcome.ERROR and lines
    if not is_error and any(snapshot.stack for snapshot in evidence.snapshots.values()):
        lines += Hang(evidence).stacks_report(whole=True)
    return ["", "stacks", *lines] if lines else []


def _state(run: Run) -> str:
    state = run.state()
    if run.verdict.get("final"):
        ended = FOR_TIME + "," if state.cause == FOR_TIME else "ended"
        return f"{ended} with status {run.verdict['status']}"
    if run.verdict.get("kind") == "stopped":
        return "told to stop; its ranks are still saving, or the scheduler has killed it"
    if state.name == "running":
        return "running; `ezpz stacks` shows where"
    return f"{state.cause}: by the wall time, a lack of memory, the loss of its node, or by hand"
