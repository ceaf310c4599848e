"""Folders as launches and Histories leave them, made from the release's samples."""

import json
import os
import time

from ezpz.history.rows import Row
from ezpz.history.storage import jsonl
from ezpz.store import submission as record
from support import ROOT

SAMPLES = ROOT / "tests/release/0.1.0"
DONE = {"kind": "success", "status": 0, "rank": None, "cause": "", "lines": []}
FOR_TIME = DONE | {"kind": "stopped", "cause": "stopped for time: should_stop() was true"}
FAILED = {}  # as the sample did: rank 3 on node002: exit code 7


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


def submission(project, job, scheduler="slurm", progress=None):
    """With `progress`, of an --until-done run. Returns the stem of its files."""
    stem = project / "outputs/jobs" / f"submitted-{job.partition('.')[0]}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    fields = {"name": "train", "command": "python train.py", "directory": str(project)}
    fields |= {"submitted": 0, "seconds": 60, "flags": [], "scheduler_folder": ""}
    most = 10 if progress else 0
    record.write(str(stem), record.Submission(scheduler, max_jobs=most, job=job, **fields))
    if progress:
        record.write(str(stem), record.Progress(**progress))
    return str(stem)
