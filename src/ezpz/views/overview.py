"""What `ezpz report` says of more than one launch: an array, a sweep or an `--until-done` run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ezpz.common.files import OUTPUTS
from ezpz.common.text import count, duration
from ezpz.errors import EzpzError
from ezpz.store.finding import Found
from ezpz.store.jobs import array_of, is_named, is_task, job_id, without_server
from ezpz.store.joining import WholeRun, join
from ezpz.store.reading import Run, find_runs
from ezpz.views.listing import Line, as_table, lines_of, tally

MOST_LINES = 40


class Overview(NamedTuple):
    lines: list[str]  # empty for a launch that stands alone
    launch: Run | None  # the one to show in full
    others: list[Run]  # that the name may mean too, and that the lines do not show


def overview(name: str) -> Overview:
    """`name` is a run folder, a job's id, or empty for the latest launch."""
    found = Found()
    found.add_project()
    try:
        latest, *others = find_runs(name)
    except EzpzError:
        runs = [run for run in join(found) if _has_job(run, name)]
        if not runs:
            raise
        return _of_runs(runs)
    is_job = is_named(name, job_id(latest.about))
    is_part = is_task(job_id(latest.about)) or "sweep" in latest.about
    if not (is_job or (is_part and not name) or latest.about.get("until_done")):
        return Overview([], latest, others)
    found.search(Path(OUTPUTS))  # for their metrics
    everything = join(found)
    if is_job:
        runs = [run for run in everything if _has_job(run, name)]
    elif is_part and not name:
        runs = [run for run in everything if _belongs_with(run, latest)]
    else:
        runs = [run for run in everything if _has_launch(run, latest)]
    if not runs:
        return Overview([], latest, others)
    result = _of_runs(runs)
    return result._replace(
        lines=[*result.lines, *_not_started(runs, found.launches)],
        launch=latest if name and not is_job else result.launch,
        others=others if len(runs) == 1 else [],
    )


def find_launches(name: str) -> list[Run]:
    """As `find_runs`, but for a job that has no launch the error says what has become of it."""
    try:
        return find_runs(name)
    except EzpzError:
        found = Found()
        found.add_project()
        runs = [run for run in join(found) if run.submitted and _has_job(run, name)]
        if not runs:
            raise
    state = runs[-1].state()
    is_coming = state.name in ("queued", "running")
    raise EzpzError(
        f"job {name or runs[-1].jobs()[-1]} has no launch; it is {': '.join(filter(None, state))}",
        "try again once it has launched" if is_coming else "ezpz runs lists the others",
    )


def _has_job(run: WholeRun, name: str) -> bool:
    waiting = [without_server(run.submitted.progress.successor)] if run.submitted else []
    return not name or any(is_named(name, job) for job in [*run.jobs(), *waiting])


def _has_launch(run: WholeRun, launch: Run) -> bool:
    named = (each.folder for each in run.launches if each.folder.name == launch.folder.name)
    return any(os.path.samefile(folder, launch.folder) for folder in named)


def _belongs_with(run: WholeRun, launch: Run) -> bool:
    """Is it a task of the same array, or a trial of the same sweep?"""
    if is_task(job := job_id(launch.about)):
        return _has_job(run, array_of(job))
    file = launch.about["sweep"]["file"]
    return bool(run.trial()) and run.launches[-1].about["sweep"]["file"] == file


def _of_runs(runs: list[WholeRun]) -> Overview:
    # A trial that was run again counts as it ended last.
    latest = {(run.trial(), _task_of(run)) if run.trial() else id(run): run for run in runs}
    lines = lines_of(list(latest.values()))
    if len(lines) == 1:
        launches = lines[0].run.launches
        return Overview(_of_one(lines[0]), launches[-1] if launches else None, [])
    is_array = all(map(_task_of, runs))
    noun = "trial" if all(run.trial() for run in runs) else "task" if is_array else "run"
    if is_array:
        lines.sort(key=lambda line: (len(_task_of(line.run)), _task_of(line.run)))
    failed = [line for line in lines if line.state.name in ("failed", "lost")]
    shown = lines if len(lines) <= MOST_LINES else failed[:MOST_LINES]
    text = [tally(lines, noun), *(as_table(shown) if shown else [])]
    if len(shown) < len(lines):
        text.append(f"`ezpz runs` also lists the other {len(lines) - len(shown):,}")
    # A job's own launches follow each other, so there the latest is the news.
    choice = [*failed, *lines[::-1]] if noun != "run" else lines[::-1]
    launch = next((line.run.launches[-1] for line in choice if line.run.launches), None)
    return Overview(text, launch, [])


def _not_started(runs: list[WholeRun], launches: list[Run]) -> Iterator[str]:
    """A trial that has not started has no run folder, so the others must not pass for all."""
    for file in {run.launches[-1].about["sweep"]["file"]: None for run in runs if run.trial()}:
        own = [each for each in launches if each.about.get("sweep", {}).get("file") == file]
        latest = max(own, key=Run.started).about["sweep"]
        started = sum(each.about["sweep"].get("start") == latest.get("start") for each in own)
        if (left := latest.get("to_run", 0) - started) > 0:
            yield f"not started: {count(left, 'more trial')} of {os.path.basename(file)}"


def _task_of(run: WholeRun) -> str:
    return next(filter(is_task, run.jobs()), "")


def _of_one(line: Line) -> list[str]:
    run, state = line.run, ": ".join(filter(None, line.state))
    if not run.launches:
        return [
            f"job       {', '.join(run.jobs())}",
            f"command   {run.command()}",
            f"state     {state}",
        ]
    if not run.launches[-1].about.get("until_done"):
        return []
    took = f"{duration(run.seconds() or 0)} in {count(len(run.jobs()), 'job')}"
    each = lines_of(run.split())
    return [f"one run (--until-done), {took}: {state}", *as_table(each)]
