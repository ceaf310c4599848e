"""`ezpz report` and `ezpz stacks`."""

from ezpz.common.messages import show
from ezpz.common.text import listing
from ezpz.diagnosis.decision import decide
from ezpz.diagnosis.hang import Hang, stacks_of_failures
from ezpz.diagnosis.verdict import Outcome
from ezpz.errors import EzpzError
from ezpz.store.choosing import choose, running_here
from ezpz.store.launch import Launch
from ezpz.store.state import launch_state
from ezpz.store.target import submission_of
from ezpz.views import usage
from ezpz.views.overview import also_running, overview, sources

MOST_HOSTS_SHOWN = 8


def show_report(name: str) -> None:
    runs = choose(name, with_metrics=True).runs
    whole = overview(runs, name)
    lines = [] if name else also_running([each for run in runs for each in run.launches])
    lines += whole.lines
    if whole.launch:
        lines += ["", *describe(whole.launch)] if whole.lines else describe(whole.launch)
    show(*lines)


def show_stacks(name: str) -> None:
    """With no name, a launch that is running goes before any later one."""
    if name or not (launches := running_here()):
        runs = choose(name).runs
        if not (launches := [each for run in runs for each in run.launches][::-1]):
            state = runs[-1].state()
            fix = (
                "ezpz runs lists the others" if state.is_over else "try again once it has launched"
            )
            raise EzpzError(f"job {runs[-1].jobs()[-1]} has no launch; it {state.with_verb}", fix)
    chosen = next(filter(Launch.is_running, launches), launches[0])
    show(*also_running([chosen]), f"{chosen.folder}: {chosen.info.command}")
    show(chosen.request_stacks())


def describe(launch: Launch) -> list[str]:
    info, last = launch.info, launch.verdict
    logs = len(list(launch.folder.glob("rank-*.log")))
    facts = {
        "run": launch.folder,
        "command": info.command,
        "started": f"{info.started} in {info.directory}",
        "job": launch.job_in_words(),
        "machine": info.machine,
        "ranks": f"{info.ranks:,} on {listing(info.hosts, MOST_HOSTS_SHOWN)}",
        "launcher": info.launcher_line or info.launcher,
        "versions": ", ".join(" ".join(pair) for pair in info.versions.items()),
        **sources(submission_of(launch), launch),
        "logs": logs and f"{logs:,} files, {launch.folder}/rank-*.log",
        "state": _state(launch),
    }
    lines = [f"{name:9} {value}" for name, value in facts.items() if value]
    lines += usage.report_lines(launch)
    verdicts = [*(last.earlier or ()), last] if last else []
    for number, verdict in enumerate(verdicts):
        heading = [f"attempt {number}"] if len(verdicts) > 1 else []
        lines += ["", *heading, *verdict.lines, *_stacks(launch, number)]
    return lines


def _stacks(launch: Launch, attempt: int) -> list[str]:
    """Return the whole stacks of an attempt that failed."""
    try:
        if not (kept := launch.evidence(attempt)):
            return []
    except EzpzError as error:
        return ["", f"its evidence cannot be read: {error.cause}"]
    evidence, ending = kept
    lines = stacks_of_failures(evidence)
    # Where a rank's own error is the cause, the others' stacks only show that they were stopped.
    is_error = decide(evidence, ending).kind is Outcome.ERROR and lines
    if not is_error and any(snapshot.stack for snapshot in evidence.snapshots.values()):
        lines += Hang(evidence).stacks_report(whole=True)
    return ["", "stacks", *lines] if lines else []


def _state(launch: Launch) -> str:
    state = launch_state(launch)
    is_stopped = launch.verdict and launch.verdict.kind is Outcome.STOPPED
    if launch.is_final:
        return f"ended with status {launch.status}" + (f"; {state.cause}" if is_stopped else "")
    if state.name == "running":
        doing = "told to stop, and its ranks are still saving" if is_stopped else "running"
        return f"{doing}; `ezpz stacks` shows where"
    if state.name == "lost":
        return (
            f"{state.cause}: by the wall time, a lack of memory, the loss of its node, or by hand"
        )
    return str(state)
