import pytest

from ezpz.diagnosis.slow.findings import UsageFinding
from slow.scenario import Case, is_true, run_job, true_place

# Long steps keep the waits for a CPU on a busy machine small beside the fault.
CASES = [
    Case("slow-rank", 0.6, ranks=(0,), step=0.3, seconds=16, world=2, bucket=0.001, backward=0.6),
    Case("slow-loader", 0.6, (0, 1), step=0.25, seconds=22, world=2, workers=2, launcher="local"),
    Case("evaluation", 0.35, ranks=(0,), seconds=12, world=2, every=15, launcher="local"),
    pytest.param(
        Case("slow-teammate", 0.5, ranks=(3,), step=0.15, seconds=14, launcher="local"),
        marks=pytest.mark.newer_torch,
    ),
]


@pytest.mark.lab
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_a_job_draws_the_true_finding_or_none(tmp_path, case):
    outcome = run_job(tmp_path, case)
    assert not outcome.problems
    assert bool(outcome.said) == (case.kind != "evaluation")


def test_the_campaign_notices_a_wrong_rank_line_or_kind():
    finding = UsageFinding("slow", "", (0,), true_place("slow-rank") + "decode")
    assert is_true(finding, CASES[0])
    for wrong in ({"ranks": (0, 1)}, {"place": "train.py:1 in main"}, {"kind": "memory"}):
        assert not is_true(finding._replace(**wrong), CASES[0])
    assert not is_true(finding, CASES[2])
