import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import ezpz
from ezpz.distributed import stopping
from support import launch


def test_all_ranks_stop_at_one_step_and_own_handlers_still_run(tmp_path):
    launch(Path(__file__).parent / "programs" / "stopping.py", 3, tmp_path)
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
    monkeypatch.setattr(
        stopping, "time", SimpleNamespace(time=lambda: now[0], monotonic=lambda: now[0])
    )
    monkeypatch.setenv("EZPZ_JOB_END", "1000")
    vote = stopping._Vote()
    answers = {}
    for step in [0, *steps]:
        now[0] += step
        answers[now[0]] = vote.cast(margin=60)
    assert next((time for time, stop in answers.items() if stop), None) == stops_after
