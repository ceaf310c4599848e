"""Faults under real NCCL, in a program that does not use ezpz. Rank 1 is always the cause."""

import json
import re
from pathlib import Path

import pytest

FAULT = Path(__file__).parent / "programs" / "fault.py"
COLLECTIVE_TIMEOUT = 15


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("absent", "all_reduce"),
        ("other-collective", "all_gather"),
        ("finally", "ValueError: the batch has no labels"),
        ("out-of-memory", "CUDA out of memory"),
        ("assert", "device-side assert"),
    ],
)
def test_the_verdict_names_the_rank_and_the_cause(fault, cause, on_gpus, tmp_path):
    done = on_gpus(3, FAULT, fault, COLLECTIVE_TIMEOUT, check=False)
    summary = re.search(r"^ezpz: first failure: rank 1 on \S+: .*", done.stderr, re.M | re.S)
    assert done.returncode != 0 and summary and cause in summary[0], done.stderr
    (file,) = tmp_path.glob("outputs/runs/**/verdict.json")
    verdict = json.loads(file.read_text())
    assert (verdict["rank"], verdict["certain"]) == (1, True)
