"""Folders as launches and Histories leave them, made from the release's samples."""

import json
import os
import time

from ezpz.history.rows import Row
from ezpz.history.storage import jsonl
from ezpz.scheduler import queue
from ezpz.scheduler.jobs import JobPhase, JobStatus
from ezpz.scheduler.pbs import Pbs
from ezpz.scheduler.slurm import Slurm
from ezpz.store import submission as record
from support import ROOT

SAMPLES = ROOT / "tests/release/0.1.0"
DONE = {"kind": "success", "status": 0, "rank": None, "cause": "", "lines": []}
FOR_TIME = DONE | {"kind": "stopped", "cause": "stopped for time: should_stop() was true"}
FAILED = {}  # as the sample did: rank 3 on node002: exit code 7


def scheduler_says(monkeypatch, states):
    """`states` has Slurm's word or a status for each job; None is no answer. Returns the questions."""
    questions = []

    def read(state):
        if isinstance(state, JobStatus):
            return state
        is_ours = state.islower()
        return JobStatus(JobPhase(state)) if is_ours else Slurm("slurm")._read({"JobState": state})

    def statuses(_, jobs):
        questions.append(jobs)
        return None if states is None else {job: read(state) for job, state in states.items()}

    monkeypatch.setattr(queue, "_listings", {})
    monkeypatch.setattr(queue, "_expected", {})
    for kind in (Slurm, Pbs):
        monkeypatch.setattr(kind, "statuses", statuses)
    return questions


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def launch(project, name, command="python train.py", verdict=DONE, silence=0, **about):
    folder = project / "outputs/runs" / name
    folder.mkdir(parents=True)
    own = {"command": command, "directory": str(project), "job": "", "scheduler": "none"}
    own["supervisor"] = {"host": "elsewhere", "pid": 1}
    (folder / "run.json").write_text(json.dumps(sample("run-folder/run.json") | own | about))
    (folder / "requests").touch()
    os.utime(folder / "requests", (time.time() - silence,) * 2)
    if verdict is not None:
        content = sample("run-folder/verdict.json") | {"earlier": [], "seconds": 60} | verdict
        (folder / "verdict.json").write_text(json.dumps(content))
    return folder


def history(run_folder, values, name="train", metric="loss", steps=True, **info):
    """`values` maps steps to the metric's values, or is a list of such pairs."""
    folder = run_folder.parents[1] / name / f"{run_folder.name}-{info.get('attempt', 0)}"
    folder.mkdir(parents=True)
    run = os.urandom(4).hex()
    own = {"run": run, "launch": str(run_folder), "config": {}}
    (folder / "run_info.json").write_text(
        json.dumps(sample("metrics-folder/run_info.json") | own | info)
    )
    with open(folder / "metrics.jsonl", "w") as log:
        for number, (step, value) in enumerate(
            values.items() if hasattr(values, "items") else values
        ):
            row = Row(number, time.time(), step if steps else None, {metric: value}, {})
            log.write(jsonl.encode(run, row))
    return folder


def submission(
    project, job, scheduler="slurm", progress=None, statuses=None, submitted=0, array=""
):
    """Returns the stem of its files.

    With `progress`, it is of an --until-done run. Without `statuses`, of a script of release 0.1.0.
    """
    stem = project / "outputs/jobs" / f"submitted-{job.partition('.')[0]}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    fields = {"name": "train", "command": "python train.py", "directory": str(project)}
    fields |= {"submitted": submitted, "seconds": 60, "flags": [], "scheduler_folder": ""}
    most = 10 if progress else 0
    record.write(
        str(stem), record.Submission(scheduler, max_jobs=most, job=job, array=array, **fields)
    )
    if progress:
        record.write(str(stem), record.Progress(**progress))
    if statuses is not None:
        stem.with_suffix(".jobs").mkdir()
        for task, status in statuses.items():
            (stem.with_suffix(".jobs") / task).write_text(f"{status}\n")
    return str(stem)
