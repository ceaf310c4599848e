"""The flight recorder is switched on for the torch of the rank, which need not be the launch's."""

import os
import sys

import pytest

from ezpz.probe.ezpz_probe import recorder
from launch.local_ranks import local, python

NEW, OLD = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"


def install_torch(folder, version):
    (folder / "torch").mkdir(parents=True)
    text = f"__all__ = ['__version__', 'debug']\n__version__ = '{version}'\ndebug = False\n"
    (folder / "torch/version.py").write_text(text)
    return str(folder)


@pytest.mark.parametrize(
    ("version", "given", "added"),
    [
        ("2.5.0a0+git1234", {}, {OLD: "2000"}),
        ("2.7.1", {NEW: "7"}, {OLD: "2000"}),
        ("2.7.1", {OLD: "7"}, {}),
        ("2.10.1+xpu", {}, {NEW: "2000"}),
        ("2.10.1+xpu", {OLD: "7"}, {}),
        ("2.11.0", {}, {}),
    ],
)
def test_it_is_switched_on_only_where_it_is_off(tmp_path, monkeypatch, version, given, added):
    first, hidden = install_torch(tmp_path / "a", version), install_torch(tmp_path / "b", "2.6.0")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path), first, hidden])
        patch.setattr(os, "environ", environ := dict(given))
        recorder.switch_on()
    assert environ == given | added


def test_a_rank_with_an_older_torch_than_the_launch_gets_its_variable(tmp_path):
    other = install_torch(tmp_path / "other", "2.6.0")
    code = f"import os; print(os.getenv({NEW!r}), os.getenv({OLD!r}))"
    done = local("-n", "1", "-x", f"PYTHONPATH={other}", *python(code), cwd=tmp_path)
    assert done.stdout == "None 2000\n"
