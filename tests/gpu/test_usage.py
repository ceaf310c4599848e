"""Figures from the real nvidia-smi, and findings from NCCL's real record. Each needs the GPU alone."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from ezpz.diagnosis.slow.record import from_json
from support import ezpz, run

PROGRAMS = Path(__file__).parent / "programs"
SECONDS_OF_STEPS, READINGS = 25, 3


def wait_until(condition, seconds, otherwise):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, otherwise
        time.sleep(1)


@pytest.fixture(autouse=True)
def quiet_gpu(tmp_path):
    """A kernel that an earlier test has left spinning would count as this one's use."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    ask = [
        "nvidia-smi",
        "-i",
        first,
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
    ]
    wait_until(lambda: int(run(ask, tmp_path).stdout) < 5, 60, "something else uses the GPU")


def has_measured_enough(folder):
    files = list(folder.glob("outputs/runs/*/usage.json"))
    ranks = from_json(json.loads(files[0].read_text())).ranks if files else []
    seconds = [sum(usage.steps.spent) if usage.steps else 0 for usage in ranks]
    readings = [gpu.readings for usage in ranks for gpu in usage.gpus]
    return min(seconds, default=0) >= SECONDS_OF_STEPS and max(readings, default=0) >= READINGS


@pytest.fixture
def measure(start_on_gpus, tmp_path):
    """measure(PROGRAM, ARGS...) runs three ranks for long enough, and returns status and report."""

    def run_and_stop(program, *args):
        # The programs never end and print nothing. The limit is for when pytest is killed.
        job = start_on_gpus(3, PROGRAMS / program, *args, flags=["--timeout", 240])
        wait_until(
            lambda: job.process.poll() is not None or has_measured_enough(tmp_path),
            150,
            "too few steps were seen, or too few readings of the GPU",
        )
        assert job.process.poll() is None, "\n".join(job.output())
        job.stop()
        status = json.loads(ezpz("status", "--json", cwd=tmp_path).stdout)
        return status, ezpz("report", cwd=tmp_path).stdout

    return run_and_stop


@pytest.mark.parametrize("delay", [0, 0.6])
def test_the_gpu_is_measured_and_only_a_late_rank_is_named(delay, measure):
    status, report = measure("straggler.py", delay)
    (node,) = status["nodes"]
    assert status["on_gpu"] and node["gpu_percent"] > 0
    assert node["gpu_memory_mib"] > 256  # the batch alone
    assert re.search(r"(?m)^gpu .*% busy.*peak memory .* of \d+ GiB", report), report
    named = [(each["ranks"], each["place"].rpartition(" ")[2]) for each in status["findings"]]
    assert named == ([([1], "decode")] if delay else []), report


def test_the_only_rank_that_reads_the_loss_is_not_slow(measure):
    status, report = measure("accumulation.py")
    assert status["findings"] == [], report


@pytest.mark.parametrize(("work", "starves"), [(0.5, False), (0.01, True)], ids=["busy", "idle"])
def test_a_slow_loader_is_a_finding_only_beside_an_idle_gpu(work, starves, measure):
    status, report = measure("loader.py", work)
    assert ["for data" in each["text"] for each in status["findings"]] == [True] * starves, report
