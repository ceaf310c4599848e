import io
import re
import sys

import numpy as np
import pytest
import torch

from ezpz import utils


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.5, "k=0.500000"),
        (3, "k=3"),
        (True, "k=True"),
        (float("nan"), "k=nan"),
        (float("-inf"), "k=-inf"),
        ("text", "k=text"),
        (None, "k=None"),
        (np.float32(0.5), "k=0.500000"),
        (np.int64(3), "k=3"),
        (np.bool_(True), "k=True"),
        (torch.tensor(0.25), "k=0.250000"),
        ({"a": 1, "b": {"c": [0.5, (2,)]}}, "k.a=1\nk.b.c[0]=0.500000\nk.b.c[1][0]=2"),
        ({2, 10}, "k[0]=10\nk[1]=2"),
    ],
)
def test_format_pair(value, text):
    assert utils.format_pair("k", value) == text


def test_summarize_dict_keeps_the_order_and_skips():
    metrics = {"iter": 3, "it": 1, "loss": 0.25}
    assert utils.summarize_dict(metrics) == "iter=3 it=1 loss=0.250000"
    assert utils.summarize_dict(metrics, 1, iter(["it"])) == "iter=3 loss=0.2"
    assert utils.summarize_dict(metrics, 2, "iter") == "it=1 loss=0.25"


def test_timestamp():
    assert re.fullmatch(r"\d{4}-\d\d-\d\d-\d{6}", utils.get_timestamp())
    assert re.fullmatch(r"at \d\d\.\d{6}", utils.get_timestamp("at %S.%f"))


def test_dummy_tqdm_file_drops_blank_text():
    file = utils.DummyTqdmFile(io.StringIO())
    print("line", file=file, flush=True)
    assert file.file.getvalue() == "line\n"
    utils.DummyTqdmFile(object()).flush()


@pytest.mark.parametrize("value", [None, 1, 0.5, True, np.int32(1), np.ones(2)])
def test_grab_tensor_passes_plain_values_through(value):
    assert utils.grab_tensor(value) is value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (torch.ones(2, dtype=torch.bfloat16), np.ones(2, np.float32)),
        ([], np.array([])),
        ((1, np.int64(2)), np.array([1, 2])),
        ([[1.0], [2.0]], np.array([[1.0], [2.0]])),
        ([torch.ones(2, requires_grad=True), np.ones(2, np.float32)], np.ones((2, 2), np.float32)),
        (type("Eager", (), {"numpy": lambda self: np.ones(1)})(), np.ones(1)),
    ],
)
def test_grab_tensor_makes_one_array(value, expected):
    np.testing.assert_array_equal(utils.grab_tensor(value, force=True), expected, strict=True)


def test_grab_tensor_refuses_the_rest():
    for wrong in (["a"], [None], [1, {}], [[1], [1, 2]]):
        with pytest.raises(ValueError):
            utils.grab_tensor(wrong)
    for wrong in ("text", {}):
        with pytest.raises(TypeError, match="cannot make an array"):
            utils.grab_tensor(wrong)


def test_model_summary(monkeypatch, capsys, caplog):
    model = torch.nn.Linear(3, 2)
    assert utils.model_summary(model, input_size=(1, 3)).total_params == 8
    assert capsys.readouterr().out == ""
    monkeypatch.setitem(sys.modules, "torchinfo", None)
    assert utils.model_summary(model) is None
    assert "ezpz_install torchinfo" in caplog.text
