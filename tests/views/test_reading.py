import os
import shutil
import sys

import pytest

from support import ROOT, ezpz, run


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


@pytest.mark.needs("setpriv")
@pytest.mark.parametrize("closed", ["outputs", "outputs/runs/theirs"])
def test_a_folder_that_is_closed_to_the_user_is_not_called_missing(tmp_path, closed):
    shutil.copytree(ROOT / "tests/release/0.1.0/run-folder", tmp_path / "outputs/runs/theirs")
    (tmp_path / closed).chmod(0)
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    for words in (["report"], ["stacks", "outputs/runs/theirs"], ["plot", "outputs"]):
        done = run([*as_user, sys.executable, "-m", "ezpz", *words], tmp_path, check=False)
        assert done.returncode == 1, words
        assert f"{closed} belongs to" in done.stderr and "ezpz: permission denied" in done.stderr
    (tmp_path / closed).chmod(0o700)


@pytest.mark.parametrize("name", ["run.json", "verdict.json", "usage.json"])
@pytest.mark.parametrize("size", [100_000, 1 << 40])
def test_a_binary_or_huge_record_is_refused_by_name_in_few_words(project, command, name, size):
    shutil.copytree(ROOT / "tests/release/0.1.0/run-folder", project / "run")
    with open(project / "run" / name, "wb") as file:
        file.write(b"\x80" * 100_000)
        file.truncate(size)
    said = command("status", "run", status=1).err
    assert f"run/{name} is {'damaged' if size == 100_000 else 'past the limit'}" in said
    assert len(said) < 400
