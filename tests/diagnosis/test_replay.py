"""Evidence that real launches left. Each NAME.json in reports/ must give the line in NAME.txt."""

import json
from pathlib import Path

import pytest

from ezpz.diagnosis import stored
from ezpz.diagnosis.decision import decide

REPORTS = sorted((Path(__file__).parent / "reports").glob("*.json"))


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.stem)
def test_kept_evidence_gives_its_verdict(report):
    verdict = decide(*stored.from_json(json.loads(report.read_text())))
    assert verdict.lines()[0] == report.with_suffix(".txt").read_text().strip()
