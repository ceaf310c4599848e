"""From a program that never imports ezpz to `ezpz runs`, `plot` and `status`."""

import json
import re

import pytest

from launch.local_ranks import local, python, read_until, start
from support import ezpz, launch, run

TRAINS = """
import os, sys
best, last, how = float(sys.argv[1]), sys.argv[2], sys.argv[3]
for step, loss in enumerate([9, best, last]):
    if how == "print":
        print(f"step {step} Val Loss: {loss}")
    else:
        with open("log.csv", "a") as table:
            table.write("step,val/loss\\n" * (not table.tell()) + f"{step},{loss}\\n")
"""
RESUMES = """
import os, sys
attempt = int(os.environ["EZPZ_ATTEMPT"])
print("arguments", sys.argv[1:])
first = 30 * attempt if {resumes} else 0
for step in range(first, first + 30, 10):
    print(f"step {{step}} loss {{{loss}}}")
sys.exit(not attempt)
"""


def shown(folder, *args):
    return json.loads(ezpz(*args, "--json", cwd=folder).stdout)


@pytest.mark.parametrize(
    ("how", "name", "source"), [("print", "val_loss", "output"), ("csv", "val/loss", "log.csv")]
)
def test_runs_are_sorted_plotted_and_shown_by_what_they_log(tmp_path, how, name, source):
    run(["git", "init", "-q"], tmp_path)
    for best, last in (2, 3), (1, "nan"), (4, 5):
        done = local("-n", 1, *python(TRAINS), best, last, how, cwd=tmp_path)
        assert (f"warning: {name} became NaN at step 2" in done.stderr) == (last == "nan")
    assert "outputs" not in run(["git", "status", "--short"], tmp_path).stdout
    by_last = shown(tmp_path, "runs", "--sort", "val_loss")
    assert [line["metrics"]["val_loss"] for line in by_last] == [3, 5, "NaN"]
    by_best = shown(tmp_path, "runs", "--best", "val_loss")
    assert [line["metrics"]["val_loss"] for line in by_best] == [1, 2, 4]
    assert (by_best[0]["cause"], by_best[0]["sources"]) == (
        f"{name} became NaN at step 2",
        {"val_loss": source},
    )
    status = shown(tmp_path, "status")
    assert (status["step"], status["metrics"]) == (
        2,
        {name: {"last": 5, "lowest": 4, "highest": 9, "source": source}},
    )
    assert ezpz("plot", cwd=tmp_path).stdout.count(f"from {source}: {name}") == 3
    one = ezpz("plot", by_best[1]["run"].rpartition("/")[2], cwd=tmp_path).stdout
    assert re.findall(rf"^{name} +3 +1 +(\S+) +\S+ +(\S+) +(\S+)", one, re.MULTILINE) == [
        ("3", "2", "9")
    ]


def test_rows_of_a_table_that_two_launches_write_at_once_go_to_neither(tmp_path):
    waits = TRAINS + "print('wrote', flush=True); sys.stdin.read()"
    with start("-n", "1", *python(waits), "1", "2", "csv", cwd=tmp_path, stdin=-1) as first:
        read_until(first, "wrote\n")
        second = local("-n", 1, *python(TRAINS), 3, 4, "csv", cwd=tmp_path)
        first.communicate("")
    assert "another launch writes log.csv too" in second.stderr
    assert [line["metrics"] for line in shown(tmp_path, "runs", "--sort", "val/loss")] == [
        {"val/loss": None}
    ] * 2


def test_a_flood_arrives_whole_and_its_last_value_is_right(tmp_path):
    (tmp_path / "log").write_text("".join(f"step {n} loss {n % 977}.5\n" for n in range(600_000)))
    done = local("-n", 2, "cat", "log", cwd=tmp_path)
    assert len(done.stdout) == 2 * (tmp_path / "log").stat().st_size
    status = shown(tmp_path, "status")
    assert (status["step"], status["metrics"]["loss"]["last"]) == (599_999, 599_999 % 977 + 0.5)


@pytest.mark.parametrize(
    ("resumes", "loss", "is_warned"),
    [
        ("'last' in sys.argv", "9 - step / 10", False),
        (False, "9 - step / 10", True),
        (False, "9 - 3 * attempt - step / 10", False),
    ],
    ids=["it resumes", "it begins again", "only its count begins again"],
)
def test_a_retry_gets_the_words_to_resume_and_is_watched_for_doing_so(
    tmp_path, resumes, loss, is_warned
):
    flags = ("--retries", 1, "--resume-with", "--from last 'a b'")
    done = launch(RESUMES.format(resumes=resumes, loss=loss), 1, tmp_path, *flags)
    assert re.findall("arguments (.*)", done.stdout) == ["[]", "['--from', 'last', 'a b']"]
    assert ("began again from step 0, though it had reached step 20" in done.stderr) == is_warned
    steps = re.search(r"^loss +(\d+)", ezpz("plot", cwd=tmp_path).stdout, re.MULTILINE)[1]
    assert steps == ("6" if resumes else "3")


def test_words_that_a_shells_text_would_drop_are_refused(tmp_path):
    done = local("--resume-with=last", "sh", "-c", "python train.py", cwd=tmp_path)
    assert done.returncode and "takes none" in done.stderr
