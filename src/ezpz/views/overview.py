"""What `ezpz report` and `ezpz status` say of a job, an array, a sweep or an `--until-done` run."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ezpz.common.files import read_whole
from ezpz.common.text import count, duration, printable
from ezpz.errors import EzpzError
from ezpz.plan.code_snapshot import ORIGIN
from ezpz.scheduler.jobs import is_task
from ezpz.store.choosing import running_here
from ezpz.store.launch import Launch
from ezpz.store.records import MALFORMED
from ezpz.store.run_folder import CODE
from ezpz.store.runs import Run
from ezpz.store.state import State, together
from ezpz.store.submission import SubmissionFiles
from ezpz.store.target import job_of, logs_of
from ezpz.submit.snapshot import SUFFIX
from ezpz.views.listing import RunLine, as_table, lines_of, tally

MOST_LINES = 40


class Overview(NamedTuple):
    state: State  # of the whole
    parts: list[RunLine]
    lines: list[str]  # empty for a launch that stands alone
    launch: Launch | None  # the one to show in full


def overview(
    runs: list[Run], name: str, most_lines: int = MOST_LINES, live: bool = False
) -> Overview:
    """Sum up the runs that the user has named.

    With `live`, one that is running is shown rather than one that failed."""
    # A trial that was run again counts as it ended last.
    latest = {(own.trial, _task_of(run)) if (own := run.trial()) else id(run): run for run in runs}
    parts = lines_of(list(latest.values()))
    is_one = len(runs) == 1 and any(
        each.folder.name == Path(name).name for each in runs[0].launches
    )
    waiting = [] if is_one else list(_not_started(runs))
    state = together(part.state for part in parts)
    if waiting and state.name == "done":
        state = State("stopped", waiting[0])
    if len(parts) == 1 and not waiting:
        run = parts[0].run
        return Overview(
            state, parts, _of_one(parts[0], live), run.launches[-1] if run.launches else None
        )
    trials = [part for part in parts if part.run.trial()]
    rows, noun = trials or parts, "trial" if trials else "run"
    if all(_task_of(row.run) for row in rows):
        rows, noun = sorted(rows, key=lambda row: _task_of(row.run).zfill(40)), "task"
    failed = [row for row in rows if row.state.name in ("failed", "lost")]
    running = [row for row in rows if row.state.name == "running"]
    shown = rows if len(rows) <= most_lines else [*failed, *running][:most_lines]
    lines = [
        f"job {part.run.task} {part.state.with_verb}" for part in parts if trials and part.run.task
    ]
    lines += [
        tally(rows, "trial" if trials else noun),
        *(as_table(shown, fold=not live) if shown else []),
    ]
    if len(shown) < len(rows):
        lines.append(f"`ezpz runs` also lists the other {len(rows) - len(shown):,}")
    # A job's own launches follow each other, so there the latest is the news.
    choice = [*(running[::-1] if live else ()), *(failed if noun != "run" else ()), *rows[::-1]]
    launch = next((row.run.launches[-1] for row in choice if row.run.launches), None)
    return Overview(state, parts, [*lines, *waiting], launch)


def also_running(shown: list[Launch]) -> list[str]:
    """Name the other launches from this folder that are running."""
    folders = {launch.folder for launch in shown}
    others = (launch for launch in running_here() if launch.folder not in folders)
    return [
        f"also running: {each.folder} ({each.job_in_words() or each.info.command})"
        for each in others
    ]


def sources(
    submitted: SubmissionFiles | None, launch: Launch | None = None, job: str = ""
) -> dict[str, str]:
    """Return the log, the job script and the commit of a launch, or of a job that has none."""
    logs, script, code = list[Path](), "", None
    if submitted:
        logs, script = submitted.logs(job) * (job in submitted.started_jobs), f"{submitted.stem}.sh"
        code = Path(f"{submitted.stem}{SUFFIX}", ORIGIN)
    if launch:
        logs = [log for log in logs_of(launch) if not log.match("rank-*.log")]
        code = launch.folder / CODE
        if not script and launch.info.is_batch and (own := job_of(launch)):
            script = own.script if os.path.isfile(own.script) else ""
    commit = ""
    with contextlib.suppress(OSError, EzpzError, *MALFORMED):
        content = json.loads(read_whole(code or ""))
        commit = content["commit"][:12] + ", with uncommitted changes" * bool(content["dirty"])
    return {"log": ", ".join(map(_shown, logs)), "script": _shown(script), "commit": commit}


def _shown(path: str | Path) -> str:
    return str(path).removeprefix(os.getcwd() + os.sep)


def _not_started(runs: list[Run]) -> Iterator[str]:
    """Count the trials that have no run folder yet, so that the others do not pass for all."""
    launches = sorted(
        (each for run in runs for each in run.launches), key=lambda each: each.started
    )
    trials = [launch.info.sweep for launch in launches if launch.info.sweep]
    for file, latest in {trial.file: trial for trial in trials}.items():
        own = [trial for trial in trials if trial.file == file]
        # Those that an earlier start has left unfinished have a line already.
        started = {trial.trial for trial in own if trial.start == latest.start}
        left_over = {
            line.trial
            for run in runs
            if (line := run.trial()) and line.file == file and run.state().name != "done"
        }
        if (left := latest.to_run - len(started | left_over)) > 0:
            yield f"not started: {count(left, 'more trial')} of {os.path.basename(file)}"


def _task_of(run: Run) -> str:
    return next(filter(is_task, run.jobs()), "")


def _of_one(part: RunLine, live: bool) -> list[str]:
    run = part.run
    if not run.launches:
        facts = {"job": ", ".join(run.jobs()), "command": run.command()}
        facts |= {} if live else sources(run.submitted, job=run.jobs()[-1] if run.jobs() else "")
        facts["state"] = str(part.state)
        return [f"{name:9} {printable(text)}" for name, text in facts.items() if text]
    if not run.submitted:
        return []
    took = f"{duration(run.seconds() or 0)} in {count(len(run.jobs()), 'job')}"
    return [
        f"one run (--until-done), {took}: {part.state}",
        *as_table(lines_of(run.split()), fold=not live),
    ]
