import json
import time
from pathlib import Path

import pytest

import ezpz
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
