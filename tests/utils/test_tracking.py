import contextlib
import json
import sys
from unittest import mock

import pytest

import ezpz
from support import run


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NETRC", raising=False)
    monkeypatch.setitem(sys.modules, "wandb", mock.Mock(run=None))
    return sys.modules["wandb"]


@pytest.mark.parametrize(
    ("env", "netrc", "starts"),
    [
        ({}, None, False),
        ({}, "machine example.test login a password b", False),
        ({}, "not a netrc", False),
        ({}, "machine api.wandb.ai login user password key", True),
        ({"WANDB_BASE_URL": "http://own.test:81"}, "machine own.test:81 login a password b", True),
        ({"WANDB_API_KEY": "key"}, None, True),
        ({"WANDB_MODE": "offline"}, None, True),
        ({"WANDB_API_KEY": "key", "WANDB_MODE": "disabled"}, None, False),
        ({"WANDB_API_KEY": "key", "WANDB_DISABLED": "1"}, None, False),
        ({"WANDB_API_KEY": "key", "WANDB_DISABLED": "false"}, None, True),
    ],
)
def test_a_run_starts_only_where_no_login_is_needed(
    env, netrc, starts, wandb, monkeypatch, tmp_path
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    if netrc:
        (tmp_path / ".netrc").write_text(netrc)
    assert ezpz.verify_wandb() is starts
    assert ezpz.setup_wandb() is (wandb.init.return_value if starts else None)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ezpz.setup_wandb() is None


def test_without_wandb_the_fix_is_to_install_it(tmp_path):
    program = "import sys, ezpz; sys.modules['wandb'] = None; assert ezpz.setup_wandb() is None"
    said = run([sys.executable, "-c", program], tmp_path, {"HOME": tmp_path}).stderr
    assert "fix: ezpz_install wandb" in said and "login" not in said


def test_a_real_offline_run_gets_timings_without_losing_a_step(tmp_path):
    program = """
import json, ezpz
run = ezpz.setup_wandb(config={"lr": 0.5}, outdir="new/folder", mode="offline", name="mine")
assert ezpz.timeitlogit(verbose=True)(sum)([1, 2]) == 3
ezpz.timeitlogit(record=False)(min)([1])
ezpz.timeitlogit(prefix="own")(max)([1])
step = run.step
run.log({"loss": 1})
keys = sorted(key for key in run.summary.keys() if key[0] != "_")
print(json.dumps([run.project, run.name, run.config["lr"], step, keys]))
run.finish()
"""
    env = {"WB_PROJECT": "ours", "HOME": tmp_path, "WANDB_ERROR_REPORTING": "false"}
    done = run([sys.executable, "-c", program], tmp_path, env)
    assert json.loads(done.stdout) == ["ours", "mine", 0.5, 0, ["loss", "own/max", "timeit/sum"]]
    assert "sum took" in done.stderr and "max took" not in done.stderr
    assert (tmp_path / "new" / "folder" / "wandb").is_dir()


def test_the_profiler_runs_only_when_asked_and_on_rank_0(monkeypatch, tmp_path):
    monkeypatch.delenv("PYINSTRUMENT_PROFILER", raising=False)
    assert isinstance(ezpz.profile.get_context_manager(outdir=tmp_path), contextlib.nullcontext)
    monkeypatch.setenv("PYINSTRUMENT_PROFILER", "1")
    assert isinstance(ezpz.profile.get_context_manager(rank=1), contextlib.nullcontext)
    with pytest.raises(KeyError), ezpz.profile.get_context_manager(0, tmp_path / "out"):
        raise KeyError
    assert sorted(file.suffix for file in (tmp_path / "out").iterdir()) == [".html", ".txt"]
