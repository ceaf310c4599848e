"""Figures from the real nvidia-smi, and findings from NCCL's real record."""

import json
import re
from pathlib import Path

import pytest

from support import ezpz

STRAGGLER = Path(__file__).parent / "programs" / "straggler.py"


@pytest.mark.parametrize("delay", [0, 0.6])
def test_the_gpu_is_measured_and_only_a_late_rank_is_named(delay, on_gpus, tmp_path):
    on_gpus(3, STRAGGLER, delay)
    status = json.loads(ezpz("status", "--json", cwd=tmp_path).stdout)
    (node,) = status["nodes"]
    assert status["on_gpu"] and node["gpu_percent"] > 0
    assert node["gpu_memory_mib"] > 256  # the batch alone
    report = ezpz("report", cwd=tmp_path).stdout
    assert re.search(r"(?m)^gpu .*% busy.*peak memory .* of \d+ GiB", report), report
    named = [(each["ranks"], each["place"].rpartition(" ")[2]) for each in status["findings"]]
    assert named == ([([1], "decode")] if delay else []), report
