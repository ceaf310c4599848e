"""One rank: values, folders and the report."""

import argparse
import json
import math
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from ezpz.history import History
from ezpz.history.storage import jsonl
from ezpz.history.values import is_counter, is_step, is_timing


def strict_lines(path):
    lines = Path(path).read_text().splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def recorded(*values, finalize=None, **options):
    history = History(**options)
    for value in values:
        history.update({"loss": value})
    history.finalize(**{"plot": False, **(finalize or {})})
    return history


def test_update_returns_one_line_and_keeps_the_values():
    history = History(["unused"])
    assert history.update({"iter": 3, "loss": 0.25}) == "iter=3 loss=0.250000"
    line = history.update({"loss": 0.5, "v": [1, 2], "text": "a\nb"}, precision=1)
    assert line == r"loss=0.5 v[0]=1 v[1]=2 text=a\nb"
    assert history.update({}, summarize=False) == ""
    assert history.data is history.history
    assert history.data == {
        "unused": [],
        "iter": [3],
        "loss": [0.25, 0.5],
        "v": [[1, 2]],
        "text": ["a\nb"],
    }


def test_every_kind_of_value_reaches_the_log_as_valid_json():
    array = np.array([[1.5, np.nan], [3, 4]])
    cases = {
        "bool": (np.True_, True),
        "half": (np.float16(0.5), 0.5),
        "long": (np.longdouble(0.5), 0.5),
        "decimal": (Decimal("0.25"), 0.25),
        "one": (np.array([[7]]), 7),
        "array": (array, [[1.5, "NaN"], [3, 4]]),
        "low": (-math.inf, "-Infinity"),
        "none": (None, None),
        "complex": (1j, "1j"),
        'odd "%s\\\udcff': ("%d ☃\udcff", "%d ☃\udcff"),
    }
    history = History(outdir="out", backends="csv,tensorboard")
    history.update({**{name: case[0] for name, case in cases.items()}, "in": {"a": 1}, 5: 5})
    history.update({"flag": True})
    array[:] = 0
    history.finalize(plot=False)
    first, second = strict_lines("out/metrics.jsonl")
    assert first["metrics"] == {**{k: case[1] for k, case in cases.items()}, "in.a": 1, "5": 5}
    assert first["aggregated"]["low/std"] == "NaN" and second["metrics"]["flag"] is True
    (table,) = jsonl.load(Path("out/metrics.jsonl"))
    assert table.own()["low"] == [-math.inf] and table.statistics()["array[1][0]/mean"] == [3]


@pytest.mark.parametrize("value", [np.zeros(257), [[0] * 20] * 20, 10**400], ids=range(3))
def test_what_is_too_large_is_left_out_with_one_warning(value, capsys):
    history = History()
    assert [history.update({"big": value, "n": 1}) for _ in range(2)] == ["n=1", "n=1"]
    assert capsys.readouterr().err.count("'big' is left out") == 1


@pytest.mark.parametrize("warmup, first", [(0, 0), (0.3, 3), (4, 4), (99, 10)])
def test_warmup_drops_the_start_of_the_run_for_every_key(warmup, first):
    history = History()
    for step in range(10):
        history.update({"loss": step})
        if step in (1, 8):
            history.update({"eval": step})
    kept = history.finalize(warmup=warmup, plot=False, env_info={}, title="ignored")
    assert kept["loss"] == kept.get("loss/mean", []) == list(range(first, 10))
    assert kept["eval"] == [step for step in (1, 8) if step >= first]
    assert history.history["loss/mean"] == list(range(10))


def test_wrong_arguments_are_refused():
    with pytest.raises(TypeError, match="dict of metrics, not float"):
        History().update(0.5)
    with pytest.raises(TypeError, match="'out_dir'"):
        History().finalize(out_dir="x")
    with pytest.raises(ValueError, match="warmup=-1"):
        History().finalize(warmup=-1)


def test_the_log_follows_finalize_to_its_folder_and_goes_on_there(tmp_path):
    history = recorded(1, finalize={"save": False}, backends="csv", project_name="first")
    assert len(list(tmp_path.glob("outputs/first/*/metrics.jsonl"))) == 1
    history.finalize(run_name="../second", plot=False)
    assert len(list(tmp_path.glob("outputs/second/*/report.md"))) == 1
    history.update({"loss": 2})
    history.finalize(outdir="copy", plot=False)
    history.update({"loss": 3})
    history.finalize(outdir="copy", plot=False)
    assert [line["metrics"]["loss"] for line in strict_lines("copy/metrics.jsonl")] == [1, 2, 3]
    assert len(Path("copy/metrics.csv").read_text().splitlines()) == 4
    assert not (tmp_path / "outputs/first").exists()


def test_a_folder_that_the_user_named_keeps_its_log():
    recorded(1, outdir="live", report_dir="reports", finalize={"outdir": "final"})
    assert strict_lines("live/metrics.jsonl") == strict_lines("final/metrics.jsonl")
    assert Path("reports/report.md").exists()
    recorded(1, outdir="quiet", report_enabled=False)
    assert not Path("quiet/report.md").exists()


def test_a_second_run_never_overwrites_the_first(tmp_path):
    recorded(1, outdir="out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    recorded(2, outdir="out")
    recorded(3, finalize={"outdir": "out"})
    assert {path: path.read_bytes() for path in before} == before
    for number in (2, 3):
        assert strict_lines(f"out/run-{number}/metrics.jsonl")[0]["metrics"] == {"loss": number}
    for _ in range(3):  # within a second or two
        recorded(0, project_name="same")
    assert len(list(tmp_path.glob("outputs/same/*/metrics.jsonl"))) == 3


def test_a_users_own_report_is_kept():
    Path("report.md").write_text("mine")
    recorded(1, outdir=".")
    assert Path("report.md").read_text() == "mine" and Path("run-2/report.md").exists()


def test_a_named_log_is_appended_to_even_after_a_cut_line(capsys):
    log = Path("logs/all.jsonl")
    recorded(1, 2, jsonl_path=log)
    log.write_bytes(log.read_bytes()[:-20])
    recorded(3, jsonl_path=log)
    assert [table.own() for table in jsonl.load(log)] == [{"loss": [1]}, {"loss": [3]}]
    assert "skipped 1 damaged line(s), the first being line 2" in capsys.readouterr().err
    recorded(4, jsonl_path=log, jsonl_overwrite=True)
    assert [table.own() for table in jsonl.load(log)] == [{"loss": [4]}]


def test_a_folder_that_cannot_be_made_loses_nothing(capsys):
    Path("file").touch()
    history = recorded(1, 2, outdir="file/out")
    assert capsys.readouterr().err.count("could not write") == 1
    history.finalize(outdir="elsewhere", plot=False)
    assert len(strict_lines("elsewhere/metrics.jsonl")) == 2


def test_the_report_has_figures_and_settings_but_no_secrets(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    monkeypatch.setattr("sys.argv", ["train.py", "--hf-token", "hunter2"])
    nested = {"password": "hunter3", "url": "https://me:hunter4@host", "k": "0123456789abcdef"}
    config = argparse.Namespace(lr=0.5, data=nested, limit=math.inf)
    recorded(4, math.nan, 2, outdir="out", config=config, finalize={"dataset_fname": "<b>|x"})
    report = " ".join(Path("out/report.md").read_text().split())
    assert report.startswith(r"# train: \<b\>\|x")
    assert "| loss | 3 | 1 | 2 | 3 | 2 | 4 | 0 | 1 |" in report and "| lr | 0.5 |" in report
    info = Path("out/run_info.json").read_text()
    assert json.loads(info, parse_constant=pytest.fail)["config"]["limit"] == "inf"
    assert "hunter" not in report + info and "0123456789" not in report + info


def test_steps_are_known_by_their_names():
    steps = ["step", "iter", "train/iter", "global_step", "trainer/global_step", "Iteration"]
    others = ["time/step", "tokens/step", "tokens_per_step", "steps", "step_time"]
    assert [name for name in steps + others if is_step(name)] == steps
    assert is_counter("train/epoch") and not is_counter("loss/epoch")


def test_timings_are_known_by_their_names():
    timings = ["dt", "train/dtf", "step_time", "time/forward", "latency_ms", "load_s", "seconds"]
    others = ["loss", "width", "tokens_per_s", "samples_per_sec", "tokens/seconds", "sentiment"]
    assert [name for name in timings + others if is_timing(name)] == timings
