import json
import os
import shutil
import sys

import pytest

from ezpz.errors import EzpzError
from ezpz.store import records
from ezpz.views.report import show_report
from ezpz.views.watch import show_status
from store.saved import launch, submission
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


@pytest.mark.needs("setpriv")
def test_records_that_are_closed_to_the_user_are_neither_damaged_nor_absent(project):
    for name in "abcdefg":
        launch(project, name).chmod(0)
    os.chmod(f"{submission(project, '7')}.json", 0)
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    *each, rest = run([*as_user, sys.executable, "-m", "ezpz", "runs"], project).stderr.splitlines()
    assert len(each) == 5 and all("permission denied" in line for line in each)
    assert "skipping 3 more" in rest
    run(["chmod", "-R", "u+rwX", project], project)


@pytest.mark.parametrize("name", ["run.json", "verdict.json"])
def test_no_missing_field_or_wrong_type_ends_in_a_traceback(project, capsys, name):
    sweep = {"file": "f", "trial": "t", "variables": {}}
    file = launch(project, "a", verdict={}, sweep=sweep) / name
    whole = json.loads(file.read_text())
    variants = [{key: value for key, value in whole.items() if key != gone} for gone in whole]
    variants += [whole | {key: odd} for key in whole for odd in (None, 7, "x", [7], {"a": 7})]
    refused = 0
    for content in variants:
        file.write_text(json.dumps(content))
        try:
            show_report("a")
            show_status("a", watch=False, as_json=False)
        except EzpzError as error:
            assert name in error.cause, content
            refused += 1
    assert refused > len(variants) / 2


@pytest.mark.parametrize("words", [["report", "outputs/runs/0"], ["report"], ["status"]])
def test_showing_one_launch_reads_as_few_files_among_many(project, command, monkeypatch, words):
    read, counts = [], []
    real = records.read_whole
    monkeypatch.setattr(records, "read_whole", lambda *args: read.append(args) or real(*args))
    for names in (range(3), range(3, 30)):
        for name in names:
            launch(project, str(name), silence=600)
        read.clear()
        command(*words)
        counts.append(len(read))
    assert counts[0] == counts[1] > 0
