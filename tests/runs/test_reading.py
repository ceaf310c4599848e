import os
import shutil

import pytest

from support import ROOT, ezpz


@pytest.mark.parametrize("damaged_is_newer", [False, True])
def test_a_damaged_run_hides_no_other_and_is_an_error_only_when_named(tmp_path, damaged_is_newer):
    runs = tmp_path / "outputs/runs"
    shutil.copytree(ROOT / "tests/release/0.1.0/run-folder", runs / "whole")
    (runs / "damaged").mkdir()
    (runs / "damaged/run.json").touch()
    os.utime(runs / "whole/run.json", (10, 10))
    os.utime(runs / "damaged/run.json", (20, 20) if damaged_is_newer else (1, 1))
    latest = ezpz("report", cwd=tmp_path)
    assert "ended with status 7" in latest.stdout
    assert ("damaged/run.json is damaged" in latest.stderr) == damaged_is_newer
    named = ezpz("report", "damaged", cwd=tmp_path, check=False)
    assert named.returncode == 1 and "is damaged" in named.stderr
