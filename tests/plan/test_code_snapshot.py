"""Reading the record of a submitted job's copy of the code."""

import json

import pytest

from ezpz.errors import EzpzError
from ezpz.plan.code_snapshot import FORMAT, ORIGIN, CodeSnapshot, current_snapshot
from ezpz.protocol.config import SNAPSHOT


def test_a_snapshot_of_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv(SNAPSHOT, str(tmp_path))
    snapshot = CodeSnapshot(str(tmp_path), "/project", "abc", dirty=False)
    (tmp_path / ORIGIN).write_text(snapshot.as_text())
    assert current_snapshot().commit == "abc"
    later = json.loads(snapshot.as_text()) | {"format": FORMAT + 1}
    (tmp_path / ORIGIN).write_text(json.dumps(later))
    with pytest.raises(EzpzError, match="of a later ezpz"):
        current_snapshot()
