"""CSV, and the real clients of TensorBoard and W&B."""

import csv
import json
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ezpz.errors import EzpzError
from ezpz.history import History
from ezpz.history.rows import Row
from ezpz.history.storage import sinks
from support import launch

PROGRAM = """
import time, ezpz
rank = ezpz.setup_torch()
history = ezpz.History(outdir="out", backends="wandb, csv, tensorboard", config={"lr": 0.5})
for step in range(1, 9):
    history.update({"loss": step + rank, "note": f"step {step}"}, step=10 * step)
    if rank == 0:
        import wandb
        wandb.log({"own": -step}, step=10 * step)
    time.sleep(0.1)
history.update({"private": rank}, use_wandb=False)
"""
STEPS = range(1, 9)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    homes = dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], folder)
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", **homes}
    lines = launch(PROGRAM, 2, folder, "--preload", env=env).stderr.splitlines()
    # On a busy machine a rank may say that it waits, "up to" a limit. Anything else is a warning.
    assert not [line for line in lines if "ezpz: History" in line and ", up to " not in line]
    return folder


def wandb_history(path):
    """An offline run's file: protobuf records, cut into LevelDB's blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # a whole record, or its last part
            items, record = Record.FromString(record).history.item, b""
            yield {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items}


def test_wandb_gets_the_values_at_their_steps_and_every_statistic(job):
    (path,) = job.glob("wandb/offline-run-*/*.wandb")
    rows = list(wandb_history(path))
    own = [(row["_step"], row["loss"], row["own"], row["note"]) for row in rows if "loss" in row]
    assert own == [(10 * step, step, -step, f"step {step}") for step in STEPS]
    merged = [
        (row["history/step"], row["loss/mean"], row["loss/max"], row["loss/ranks"])
        for row in rows
        if "loss/mean" in row
    ]
    assert merged == [(10 * step, step + 0.5, step + 1, 2) for step in STEPS]
    assert not [key for row in rows for key in row if "private" in key]


def test_tensorboards_reader_gets_the_values_back(job):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(job / "out/tensorboard")).Reload()
    for tag, offset in ("loss", 0), ("loss/mean", 0.5), ("loss/max", 1):
        found = [(event.step, event.value) for event in events.Scalars(tag)]
        assert found == [(10 * step, step + offset) for step in STEPS]
    assert events.Tensors("note")[0].tensor_proto.string_val == [b"step 1"]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_csv_has_a_line_for_each_step(job):
    lines = read_csv(job / "out/metrics.csv")
    found = [(line["step"], line["loss"], line["loss/mean"]) for line in lines[:-1]]
    assert found == [(f"{10 * step}", f"{step}", f"{step}.5") for step in STEPS]
    assert (lines[-1]["loss"], lines[-1]["private/max"]) == ("", "1.0")


def test_names_and_text_are_no_formulas_in_the_csv(monkeypatch):
    monkeypatch.setenv("EZPZ_TRACKER_BACKENDS", "csv")
    history = History(outdir="out", distributed_history=False)
    history.update({"=1+1": -2, "a,b": '=HYPERLINK("x")', "row": " @x", "lines": "é\n2"})
    history.finalize(plot=False)
    (line,) = read_csv("out/metrics.csv")
    del line["timestamp"]
    assert line == {
        "row": "0",
        "step": "",
        "'=1+1": "-2",
        "a,b": '\'=HYPERLINK("x")',
        "metrics/row": "' @x",
        "lines": "é\n2",
    }


def test_a_new_column_and_a_revised_row_leave_a_regular_csv():
    sink = sinks.Csv()
    sink.write(Path(), [Row(0, 0.0, 0, {"a": 1}, {"a": (1, 1, 1, 0, 1, 0)})], final=False)
    sink.write(Path(), [Row(1, 0.0, 1, {"b": "x" * 5}, {})], final=False)
    sink.write(Path(), [Row(0, 0.0, 0, {}, {"a": (2, 1, 3, 1, 2, 1)})], final=False)
    sink.write(Path(), [], final=True)
    found = [(line["a"], line["a/mean"], line["b"]) for line in read_csv("metrics.csv")]
    assert found == [("1", "2", ""), ("", "", "xxxxx")]


def test_a_failing_wandb_warns_once_and_the_rest_goes_on(monkeypatch, capsys):
    def refuse(*args, **options):
        raise ConnectionResetError("the service has gone")

    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(run=SimpleNamespace(log=refuse)))
    history = History()
    for step in range(3):
        history.update({"loss": step})
    assert history.finalize(plot=False)["loss/mean"] == [0, 1, 2]
    assert capsys.readouterr().err.count("could not write to W&B") == 1

    History(backends="none").update({"loss": 0})
    assert "W&B" not in capsys.readouterr().err


def test_a_tracker_gets_values_and_statistics():
    calls = []
    history = History(tracker=SimpleNamespace(log=lambda row, step: calls.append((step, row))))
    history.update({"loss": 2}, step=7)
    history.finalize(save=False, plot=False)
    ((step, row),) = calls
    assert (step, row["loss"], row["loss/mean"]) == (7, 2, 2)


def test_an_unknown_backend_is_named_with_its_origin(monkeypatch):
    monkeypatch.setenv("EZPZ_TRACKER_BACKENDS", "csv,wnadb")
    with pytest.raises(EzpzError, match=r"'wnadb' \(from EZPZ_TRACKER_BACKENDS\)"):
        History()
