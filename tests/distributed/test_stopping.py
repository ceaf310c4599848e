import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import ezpz
from ezpz.cluster import job_end
from ezpz.distributed import stopping
from support import lab, launch


def test_all_ranks_stop_at_one_step_and_own_handlers_still_run(tmp_path):
    launch(Path(__file__).parent / "programs" / "stopping.py", 3, tmp_path, "--preload")
    expected = {"nothing": None, "far": None, "near": 6, "SIGUSR1": 6, "SIGUSR2": 6, "SIGTERM": 6}
    for rank in range(3):
        stops, handled = json.loads((tmp_path / f"stops.{rank}").read_text())
        assert stops == expected
        assert handled == (["set first", "set later"] if rank == 1 else [])


@pytest.mark.parametrize(
    ("variables", "left"),
    [
        ({}, None),
        ({"SLURM_JOB_END_TIME": "1500"}, 500),
        ({"SLURM_JOB_END_TIME": "1500", "EZPZ_JOB_END": "1200"}, 200),
        ({"EZPZ_JOB_END": "900"}, 0),
        ({"SLURM_JOB_END_TIME": "0"}, None),
        ({"EZPZ_JOB_END": "Unknown"}, None),
    ],
)
def test_time_left(variables, left, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ezpz.time_left() == left


@pytest.mark.parametrize(
    ("steps", "stops_after"),
    [([400, 1, 1], None), ([1, 1, 400, 1], None), ([240] * 4, 480), ([200, 1] * 4, 602)],
)
def test_one_long_pause_is_not_taken_for_a_step(steps, stops_after, monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(time=lambda: now[0], monotonic=lambda: now[0])
    for module in (stopping, job_end):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setenv("EZPZ_JOB_END", "1000")
    vote = stopping._Vote()
    answers = {}
    for step in [0, *steps]:
        now[0] += step
        answers[now[0]] = vote.cast(margin=60)
    assert next((time for time, stop in answers.items() if stop), None) == stops_after


@pytest.mark.lab
def test_all_ranks_learn_that_the_jobs_end_has_moved(tmp_path):
    (tmp_path / "train.py").write_text(
        """
import os, subprocess, ezpz
rank, before = ezpz.setup_torch(), ezpz.time_left()
if not rank:
    subprocess.run(["scontrol", "update", f"job={os.environ['SLURM_JOB_ID']}", "TimeLimit=60"])
ezpz.barrier()
stops = [ezpz.should_stop(margin=600) for _ in range(5)]
print("seen", before < 300, any(stops), 3300 < ezpz.time_left() <= 3600)
print("late", any(ezpz.should_stop(margin=4000) for _ in range(5)))
"""
    )
    lines = lab("salloc -Q -N2 -t 5 ezpz launch python train.py", tmp_path).stdout.splitlines()
    assert lines.count("seen True False True") == lines.count("late True") == 2, lines


def test_the_scheduler_is_asked_after_a_pause_and_not_at_each_slow_step(monkeypatch):
    now, asked = [0.0], []
    clock = SimpleNamespace(time=lambda: now[0], monotonic=lambda: now[0])
    monkeypatch.setattr(job_end, "time", clock)
    monkeypatch.setattr(job_end, "ask_for_end", lambda: asked.append(now[0]) or 9500)
    for name, value in {"SLURM_JOB_END_TIME": "9000", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    end = job_end.JobEnd()
    for step in (5, 5, 500, 100, 100, 100):
        now[0] += step
        left = end.seconds_left(may_ask=True)
    assert (asked, left) == ([510], 9500 - 810)
    monkeypatch.setenv("EZPZ_JOB_END", "900")  # the user's own
    assert job_end.JobEnd().seconds_left(may_ask=True, needed=500) == 90 and len(asked) == 1


@pytest.mark.parametrize(("used", "left"), [("00:10:00", 3000 - 150), ("00:29:30", 1800)])
def test_under_pbs_a_suspension_shows_in_the_time_used(tmp_path, monkeypatch, used, left):
    record = f"""Job Id: 7.server
    resources_used.walltime = {used}
    Resource_List.walltime = 01:00:00
    stime = {time.ctime(time.time() - 1800)}"""
    (tmp_path / "qstat").write_text(f"#!/bin/sh\necho '{record}'")
    (tmp_path / "qstat").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PBS_JOBID", "7.server")
    assert job_end.ask_for_end() - time.time() == pytest.approx(left, abs=25)
