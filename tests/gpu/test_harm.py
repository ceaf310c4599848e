"""Watching a job on NCCL changes nothing in it."""

import time
from pathlib import Path

import pytest

from support import ezpz

PROGRAMS = Path(__file__).parent / "programs"


def test_the_program_may_set_the_size_of_the_record(on_gpus):
    assert on_gpus(2, PROGRAMS / "recorder_size.py").stdout.count("entries 7\n") == 2


@pytest.mark.parametrize("inside", ["all_reduce", "send"])
@pytest.mark.parametrize("env", [{"EZPZ_NO_PROBE": 1}, {}], ids=["unwatched", "sampled"])
def test_cuda_graphs_give_the_right_result(env, inside, on_gpus):
    assert on_gpus(2, PROGRAMS / "graphs.py", inside, env=env).stdout.count("total 100.0\n") == 2


@pytest.mark.parametrize("inside", ["all_reduce", "send"])
def test_asking_for_stacks_does_not_spoil_a_capture(inside, start_on_gpus, tmp_path):
    job, stacks = start_on_gpus(2, PROGRAMS / "graphs.py", inside), ""
    deadline = time.monotonic() + 170
    while job.process.poll() is None and time.monotonic() < deadline:
        stacks += ezpz("stacks", cwd=tmp_path, check=False).stdout
        time.sleep(0.5)
    assert job.wait(timeout=0).stdout.count("total 100.0\n") == 2
    assert " in capture" in stacks, stacks
